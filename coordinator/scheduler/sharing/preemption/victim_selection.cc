#include "coordinator/scheduler/sharing/preemption/victim_selection.h"

#include <algorithm>
#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "coordinator/scheduler/sharing/preemption/overuse.h"

namespace muster::scheduler {
namespace {

const Share& ShareOn(const RunningJob& job, NodeId node) {
  return *std::ranges::find(job.start.placement.shares, node, &Share::node);
}

void SortCheapestFirst(Occupants& occupants) {
  std::ranges::sort(occupants, {},
                    [](const Occupant& o) { return std::pair(o.cost, o.job->info.sequence); });
}

struct NodeVictims {
  NodeId node = 0;
  int capacity = 0;     // With all of its occupants gone.
  Occupants occupants;  // Cheapest first.
};

struct Selection {
  Cost cost;
  Occupants victims;

  void Add(const Selection& other) {
    cost += other.cost;
    victims.insert(victims.end(), other.victims.begin(), other.victims.end());
  }
};

class VictimSelector {
 public:
  VictimSelector(const FleetView& view, Placer& placer, const Option& option)
      : view_(view), placer_(placer), option_(option) {}

  void AddNode(NodeId node, Occupants occupants) {
    Occupancy state = view_.occupancy(node);
    for (const Occupant& occupant : occupants) Change(state, node, occupant, -1);
    const int capacity = placer_.Capacity(view_, node, state, option_);
    if (capacity == 0) return;
    SortCheapestFirst(occupants);
    sites_.push_back({node, capacity, std::move(occupants)});
  }

  // The cheapest over all the layouts that the job may have. A tie goes to fewer nodes.
  std::optional<Selection> Cheapest() {
    const Shape& shape = placer_.shape();
    std::optional<Selection> best;
    const auto consider = [&](std::optional<Selection> selection) {
      if (selection && (!best || selection->cost < best->cost)) best = std::move(selection);
    };
    for (int count = 1; count <= std::min<int>(shape.ranks(), sites_.size()); ++count) {
      if (SplitsOver(shape, count)) consider(Evenly(count, shape.ranks() / count));
    }
    if (shape.uneven) consider(Unevenly());
    return best;
  }

 private:
  void Change(Occupancy& state, NodeId node, const Occupant& occupant, int change) const {
    const RunningJob& job = *occupant.job;
    const Share& share = ShareOn(job, node);
    if (!occupant.for_overuse) return Occupy(state, view_.node(node), job, share, change);
    const auto [cpus, memory, disk] =
        OveruseOf(*job.shape, share.ranks, view_.node(node), placer_.shape());
    state.free -= {cpus * change, memory * change, disk * change};
  }

  // Takes the cheapest until the ranks fit, and then spares those that a later one made needless.
  Selection SelectOn(const NodeVictims& site, int ranks) {
    Occupancy state = view_.occupancy(site.node);
    const auto fits = [&] { return placer_.Capacity(view_, site.node, state, option_) >= ranks; };
    int taken = 0;
    while (!fits()) Change(state, site.node, site.occupants[taken++], -1);
    Selection selection;
    for (int i = taken - 1; i >= 0; --i) {
      const Occupant& occupant = site.occupants[i];
      if (i < taken - 1) {
        Change(state, site.node, occupant, 1);
        if (fits()) continue;
        Change(state, site.node, occupant, -1);
      }
      // A gang's cost is shared among the nodes on which its departure could help.
      const double helpful = std::min(occupant.job->shape->ranks(), placer_.shape().ranks());
      const double part = std::min(ShareOn(*occupant.job, site.node).ranks, ranks) / helpful;
      const Cost& whole = occupant.cost;
      selection.cost +=
          {whole.ready, whole.forfeited * part, whole.work * part, whole.regret * part};
      selection.victims.push_back(occupant);
    }
    return selection;
  }

  std::optional<Selection> Evenly(int count, int each) {
    const auto holds = [&](const NodeVictims& site) { return site.capacity >= each; };
    if (std::ranges::count_if(sites_, holds) < count) return std::nullopt;
    std::vector<Selection> selections;
    std::vector<std::pair<Cost, size_t>> order;
    selections.reserve(sites_.size());
    for (const NodeVictims& site : sites_ | std::views::filter(holds)) {
      const Cost cost = selections.emplace_back(SelectOn(site, each)).cost;
      order.emplace_back(cost, order.size());
    }
    std::ranges::sort(order);
    Selection sum;
    for (int i = 0; i < count; ++i) sum.Add(selections[order[i].second]);
    return sum;
  }

  std::optional<Selection> Unevenly() {
    std::vector<Candidate> candidates;  // Their `node` is an index into the sites.
    candidates.reserve(sites_.size());
    for (const NodeVictims& site : sites_) {
      candidates.push_back({static_cast<int>(candidates.size()), site.capacity});
    }
    std::ranges::stable_sort(candidates, std::greater(), &Candidate::capacity);
    const std::vector<Share> shares = SpreadUnevenly(candidates, placer_.shape());
    if (shares.empty()) return std::nullopt;
    Selection sum;
    for (const Share& share : shares) sum.Add(SelectOn(sites_[share.node], share.ranks));
    return sum;
  }

  const FleetView& view_;
  Placer& placer_;
  const Option& option_;
  std::vector<NodeVictims> sites_;
};

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  ready = std::max(ready, other.ready);
  forfeited += other.forfeited;
  work += other.work;
  regret += other.regret;
  return *this;
}

std::optional<VictimSet> SelectVictims(FleetView& view, Placer& placer, const Option& option,
                                       std::span<const NodeId> nodes,
                                       absl::FunctionRef<Occupants(NodeId)> movable) {
  view.set_counts_saving(false);
  const absl::Cleanup restore = [&] { view.set_counts_saving(true); };
  VictimSelector selector(view, placer, option);
  for (const NodeId node : nodes) selector.AddNode(node, movable(node));
  std::optional<Selection> selection = selector.Cheapest();
  if (!selection) return std::nullopt;
  Occupants& victims = selection->victims;
  SortCheapestFirst(victims);
  victims.erase(std::ranges::unique(victims, {}, &Occupant::job).begin(), victims.end());

  const auto change = [&](const Occupant& o, int by) {
    const Placement& held = o.job->start.placement;
    if (o.for_overuse) return TakeOveruse(view, *o.job->shape, held, placer.shape(), by);
    view.Change(*o.job, held, by);
  };
  for (const Occupant& victim : victims) change(victim, -1);
  std::optional<Placement> placement = placer.Place(view, option);
  // A gang frees more than was asked of it, which may spare others. The dearest get the first
  // chance.
  VictimSet selected;
  for (const Occupant& victim : victims | std::views::reverse) {
    change(victim, 1);
    if (!placement || view.HasRoom(placer.shape(), *placement)) continue;
    if (std::optional<Placement> other = placer.Place(view, option)) {
      placement = std::move(other);
      continue;
    }
    change(victim, -1);
    selected.victims.push_back(victim);
    selected.cost += victim.cost;
  }
  for (const Occupant& victim : selected.victims) change(victim, 1);
  if (!placement) return std::nullopt;
  selected.placement = *std::move(placement);
  return selected;
}

}  // namespace muster::scheduler

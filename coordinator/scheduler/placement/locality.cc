#include "coordinator/scheduler/placement/locality.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace muster::scheduler {
namespace {

// Beyond one for each share, of a tree's holders: how many are looked at, and how many compared.
constexpr size_t kHoldersLookedAt = 256;
constexpr size_t kHoldersCompared = 8;

struct Site {
  NodeId node = 0;
  bool is_former = false;
  int64_t cached_bytes = 0;
  int capacity = 0;  // In ranks.
  int room = 0;      // Its free GPUs; for a CPU job, its capacity.

  std::pair<bool, int64_t> warmth() const { return {is_former, cached_bytes}; }
};

// How many zones and racks the shares are in.
std::pair<size_t, size_t> SpreadOf(const Fleet& fleet, const std::vector<Share>& shares) {
  absl::flat_hash_set<int> zones;
  absl::flat_hash_set<int> racks;
  for (const Share& share : shares) {
    racks.insert(fleet.rack_of(share.node));
    zones.insert(fleet.rack(fleet.rack_of(share.node)).zone);
  }
  return {zones.size(), racks.size()};
}

class NodeTrader {
 public:
  NodeTrader(const FleetView& view, const Queue& queue, Placer& placer, const JobInfo& job,
             const Placement& placement)
      : view_(view),
        fleet_(view.fleet()),
        placer_(placer),
        job_(job),
        shares_(placement.shares),
        option_(placer.OptionOf(placement)),
        others_wait_(queue.shapes().size() > queue.shapes().count(placer.shape())) {
    for (int i = 0; i < std::ssize(job.former_nodes); ++i) former_places_[job.former_nodes[i]] = i;
    for (const Share& share : shares_) {
      chosen_.push_back(SiteOf(share.node, Capacity(share.node)));
      seen_.insert(share.node);
    }
  }

  std::vector<Share> Run() {
    const std::vector<Site> offers = FindOffers();
    std::vector<Share> shares = Trade(offers);
    if (shares.size() > 1 && fleet_.has_topology()) {
      const auto [zones, racks] = SpreadOf(fleet_, shares_);
      const auto [new_zones, new_racks] = SpreadOf(fleet_, shares);
      if (new_zones > zones || new_racks > racks) shares = Trade(InChosenRacks(offers));
    }
    RestoreOrder(shares);
    OrderByRack(fleet_, shares);
    return shares;
  }

 private:
  int Capacity(NodeId id) const {
    return placer_.Capacity(view_, id, view_.occupancy(id), option_);
  }

  Site SiteOf(NodeId id, int capacity) const {
    Site site = {id, former_places_.contains(id), 0, capacity, capacity};
    for (const TreeKey tree : job_.trees) {
      const Fleet::Holders& holders = fleet_.HoldersOf(tree);
      if (const auto held = holders.find(id); held != holders.end()) {
        site.cached_bytes += held->second;
      }
    }
    if (placer_.shape().wants_gpus()) {
      const auto is_free = [](int takers) { return takers <= 0; };
      site.room = static_cast<int>(std::ranges::count_if(view_.occupancy(id).takers, is_free));
    }
    return site;
  }

  // Whether packing, or spreading for a CPU job, loses nothing that matters by the trade. `earlier`
  // counts the trades that have gone before it.
  bool MayTrade(const Site& chosen, const Site& offer, int earlier) const {
    if (!placer_.shape().wants_gpus()) return offer.is_former || 2 * offer.room >= chosen.room;
    if (offer.room <= chosen.room) return true;
    if (others_wait_) return false;
    // Going back leaves the fleet as it was.
    if (offer.is_former) return true;
    int as_roomy = 0;
    for (const ClassId id : option_.classes) {
      as_roomy += view_.ByFreeDevices(id).NodesWithAtLeast(offer.room);
    }
    return offer.room < std::ssize(view_.node(offer.node).gpus) && as_roomy > earlier + 1;
  }

  // Visits holders until `visit` returns true. It may skip those that no trade could take, and on a
  // packed fleet the rest are found sooner among the few nodes that have the right room.
  void WalkHolders(const Fleet::Holders& holders, int fewest_ranks, int chosen_room,
                   absl::FunctionRef<bool(NodeId)> visit) const {
    const size_t looks = std::min(holders.size(), shares_.size() + kHoldersLookedAt);
    if (placer_.shape().wants_gpus() && option_.classes.size() == 1) {
      const NodeBuckets& buckets = view_.ByFreeDevices(option_.classes.front());
      const int most = others_wait_ ? std::min(chosen_room, buckets.most()) : buckets.most();
      const int nodes = buckets.NodesWithAtLeast(fewest_ranks) - buckets.NodesWithAtLeast(most + 1);
      if (std::cmp_less_equal(nodes, looks)) {
        const auto visit_holder = [&](NodeId id) { return holders.contains(id) && visit(id); };
        for (int free = fewest_ranks; free <= most; ++free) {
          if (buckets.Any(free, visit_holder)) return;
        }
        return;
      }
    }
    for (const NodeId id : holders | std::views::keys | std::views::take(looks)) {
      if (visit(id)) return;
    }
  }

  // Other nodes that have some of the job's files and room for it, the warmest first.
  std::vector<Site> FindOffers() {
    const int fewest_ranks = std::ranges::min_element(shares_, {}, &Share::ranks)->ranks;
    const auto [tightest, roomiest] = std::ranges::minmax(chosen_, {}, &Site::room);
    const Site& easiest = placer_.shape().wants_gpus() ? roomiest : tightest;
    std::vector<Site> offers;
    const auto consider = [&](NodeId id) {
      const int capacity = Capacity(id);
      if (capacity < fewest_ranks || !seen_.insert(id).second) return;
      const Site site = SiteOf(id, capacity);
      if (MayTrade(easiest, site, /*earlier=*/0)) offers.push_back(site);
    };
    std::ranges::for_each(job_.former_nodes, consider);
    for (const TreeKey tree : job_.trees) {
      const Fleet::Holders& holders = fleet_.HoldersOf(tree);
      const auto holds = [&](const Share& share) { return holders.contains(share.node); };
      if (std::ranges::all_of(shares_, holds)) continue;
      const size_t enough = offers.size() + shares_.size() + kHoldersCompared;
      WalkHolders(holders, fewest_ranks, roomiest.room, [&](NodeId id) {
        consider(id);
        return offers.size() == enough;
      });
    }
    std::ranges::stable_sort(offers, [](const Site& a, const Site& b) {
      return std::pair(a.warmth(), b.room) > std::pair(b.warmth(), a.room);
    });
    return offers;
  }

  std::vector<Site> InChosenRacks(std::vector<Site> offers) const {
    absl::flat_hash_set<int> racks;
    for (const Share& share : shares_) racks.insert(fleet_.rack_of(share.node));
    std::erase_if(offers, [&](const Site& s) { return !racks.contains(fleet_.rack_of(s.node)); });
    return offers;
  }

  // Each offer takes the place of the coldest node that it may.
  std::vector<Share> Trade(const std::vector<Site>& offers) const {
    std::vector<Share> shares = shares_;
    std::vector<size_t> cold(shares.size());
    std::iota(cold.begin(), cold.end(), 0);
    std::ranges::stable_sort(cold, {}, [&](size_t i) { return chosen_[i].warmth(); });
    int trades = 0;
    for (const Site& offer : offers) {
      const auto replaced = std::ranges::find_if(cold, [&](size_t i) {
        return chosen_[i].warmth() < offer.warmth() && shares[i].ranks <= offer.capacity &&
               MayTrade(chosen_[i], offer, trades);
      });
      if (replaced == cold.end()) continue;
      Share& share = shares[*replaced];
      share.node = offer.node;
      share.gpus = placer_.ChooseGpus(view_, option_, share);
      cold.erase(replaced);
      ++trades;
    }
    return shares;
  }

  // A node has the files of the ranks that it ran, so it gets the same ranks again.
  void RestoreOrder(std::vector<Share>& shares) const {
    const auto differs = [&](const Share& share) { return share.ranks != shares.front().ranks; };
    if (std::ranges::any_of(shares, differs)) return;
    for (size_t i = 0; i < shares.size();) {
      const auto former = former_places_.find(shares[i].node);
      if (former == former_places_.end() || former->second == i ||
          former->second >= shares.size()) {
        ++i;
      } else {
        std::swap(shares[i], shares[former->second]);
      }
    }
  }

  const FleetView& view_;
  const Fleet& fleet_;
  Placer& placer_;
  const JobInfo& job_;
  const std::vector<Share>& shares_;
  const Option& option_;
  const bool others_wait_;  // Jobs of another shape do, which may need the room.
  absl::flat_hash_map<NodeId, size_t> former_places_;
  std::vector<Site> chosen_;  // One for each of `shares_`.
  absl::flat_hash_set<NodeId> seen_;
};

}  // namespace

void PreferWarmNodes(const FleetView& view, const Queue& queue, Placer& placer, const JobInfo& job,
                     Placement& placement) {
  const auto is_cached = [&](TreeKey tree) { return !view.fleet().HoldersOf(tree).empty(); };
  if (job.former_nodes.empty() && std::ranges::none_of(job.trees, is_cached)) return;
  placement.shares = NodeTrader(view, queue, placer, job, placement).Run();
}

}  // namespace muster::scheduler

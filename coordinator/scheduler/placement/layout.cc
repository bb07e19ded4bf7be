#include "coordinator/scheduler/placement/layout.h"

#include <algorithm>
#include <map>
#include <utility>

namespace muster::scheduler {
namespace {

// Once a gang has a place, no more than this many racks are compared for a closer one.
constexpr int kRacksCompared = 64;

using Candidates = std::vector<Candidate>;

// The nodes of the fewest racks that together have `count`, and how many racks those are.
std::pair<Candidates, int> FromFewestRacks(std::vector<const Candidates*> racks, int count) {
  std::ranges::stable_sort(racks, std::greater(), &Candidates::size);
  Candidates nodes;
  int used = 0;
  for (const Candidates* rack : racks) {
    const auto taken = std::min(std::ssize(*rack), count - std::ssize(nodes));
    nodes.insert(nodes.end(), rack->begin(), rack->begin() + taken);
    ++used;
    if (std::ssize(nodes) == count) return {nodes, used};
  }
  return {};
}

class Spreader {
 public:
  Spreader(const FleetView& view, const Shape& shape, const ClassSet& classes,
           absl::FunctionRef<int(NodeId)> capacity)
      : view_(view), shape_(shape), capacity_(capacity) {
    if (shape.wants_gpus() && classes.size() == 1) {
      buckets_ = &view.ByFreeDevices(classes.front());
      return;
    }
    // No index knows what several classes, or a node's cores, add up to.
    std::vector<NodeId> nodes;
    for (const ClassId id : classes) {
      view.ByFreeDevices(id).AnyFromMost([&](NodeId node) {
        nodes.push_back(node);
        return false;
      });
    }
    std::ranges::sort(nodes);
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
    for (const NodeId node : nodes) {
      if (const int ranks = capacity(node); ranks > 0) listed_.push_back({node, ranks});
    }
    Prefer(listed_);
  }

  std::vector<Share> Evenly() const {
    const int most = std::min(shape_.ranks(), NodesWithAtLeast(1));
    for (int count = 1; count <= most; ++count) {
      if (!SplitsOver(shape_, count)) continue;
      const int each = shape_.ranks() / count;
      std::vector<Share> shares;
      for (const Candidate& chosen : Choose(count, each)) shares.push_back({chosen.node, each});
      if (!shares.empty()) return shares;
    }
    return {};
  }

  std::vector<Share> Unevenly() const {
    const Candidates roomiest = Roomiest();
    std::vector<Share> shares = SpreadUnevenly(roomiest, shape_);
    if (shares.empty()) return shares;
    // As few nodes may be found that are closer together, or fuller.
    const int count = static_cast<int>(shares.size());
    for (const int each : {(shape_.ranks() + count - 1) / count, shares.back().ranks}) {
      Candidates closer = Choose(count, each);
      std::ranges::stable_sort(closer, std::greater(), &Candidate::capacity);
      if (std::vector<Share> better = SpreadUnevenly(closer, shape_); !better.empty())
        return better;
    }
    return shares;
  }

 private:
  // GPUs are packed, to keep whole nodes free. CPU jobs go where they disturb least.
  void Prefer(Candidates& nodes) const {
    const int sign = shape_.wants_gpus() ? 1 : -1;
    std::ranges::sort(nodes, {}, [&](auto& c) { return std::pair(sign * c.capacity, c.node); });
  }

  // No fewer than there are.
  int NodesWithAtLeast(int each) const {
    if (buckets_ != nullptr) return buckets_->NodesWithAtLeast(each);
    return std::ranges::count_if(listed_, [&](const Candidate& c) { return c.capacity >= each; });
  }

  // Visits the nodes with room for `each` ranks, the preferred first, until `visit` returns true.
  void Walk(int each, absl::FunctionRef<bool(Candidate)> visit) const {
    const auto offer = [&](Candidate c) { return c.capacity >= each && visit(c); };
    if (std::ranges::any_of(listed_, offer) || buckets_ == nullptr) return;
    for (int free = each; free <= buckets_->most(); ++free) {
      if (buckets_->Any(free, [&](NodeId id) { return offer({id, capacity_(id)}); })) return;
    }
  }

  // Enough of them to decide an uneven spread, the roomiest first.
  Candidates Roomiest() const {
    Candidates nodes = listed_;
    int full = 0;  // Ranks on the nodes that no later one can beat.
    int full_nodes = 0;
    for (int free = buckets_ != nullptr ? buckets_->most() : 0; free > 0; --free) {
      const bool is_enough = buckets_->Any(free, [&](NodeId id) {
        const int ranks = capacity_(id);
        if (ranks > 0) nodes.push_back({id, ranks});
        if (ranks == free) {
          full += ranks;
          ++full_nodes;
        }
        return full >= shape_.ranks() && full_nodes >= shape_.nodes;
      });
      if (is_enough) break;
    }
    std::ranges::stable_sort(nodes, std::greater(), &Candidate::capacity);
    return nodes;
  }

  // `count` nodes with room for `each` ranks, or none.
  Candidates Choose(int count, int each) const {
    if (NodesWithAtLeast(each) < count) return {};
    if (count > 1 && view_.fleet().has_topology()) return ChooseByRack(count, each);
    Candidates nodes;
    Walk(each, [&](Candidate c) {
      nodes.push_back(c);
      return std::ssize(nodes) == count;
    });
    if (std::ssize(nodes) < count) nodes.clear();
    return nodes;
  }

  Candidates ChooseByRack(int count, int each) const {
    const Fleet& fleet = view_.fleet();
    const int fewest = (count - 1) / fleet.largest_rack() + 1;
    std::map<int, Candidates> racks;
    std::map<int, std::pair<int, std::vector<const Candidates*>>> zones;  // With their nodes' sum.
    std::vector<const Candidates*> all;
    std::pair<Candidates, int> best;
    int compared = 0;
    Walk(each, [&](Candidate first) {
      const auto [entry, is_new] = racks.try_emplace(fleet.rack_of(first.node));
      if (!is_new) return false;
      auto& [id, nodes] = *entry;
      for (const NodeId node : fleet.rack(id).nodes) {
        if (const int ranks = capacity_(node); ranks >= each) nodes.push_back({node, ranks});
      }
      Prefer(nodes);
      all.push_back(&nodes);
      auto& [zone_nodes, zone_racks] = zones[fleet.rack(id).zone];
      zone_nodes += static_cast<int>(nodes.size());
      zone_racks.push_back(&nodes);
      if (zone_nodes >= count) {
        auto found = FromFewestRacks(zone_racks, count);
        if (best.second == 0 || found.second < best.second) best = std::move(found);
      }
      return best.second > 0 && (best.second == fewest || ++compared == kRacksCompared);
    });
    return best.second > 0 ? best.first : FromFewestRacks(all, count).first;
  }

  const FleetView& view_;
  const Shape& shape_;
  absl::FunctionRef<int(NodeId)> capacity_;
  const NodeBuckets* buckets_ = nullptr;  // If there are none, `listed_` has the nodes.
  Candidates listed_;
};

}  // namespace

std::vector<Share> SpreadUnevenly(const std::vector<Candidate>& candidates, const Shape& shape) {
  std::vector<Share> shares;
  int left = shape.ranks();
  for (const Candidate& candidate : candidates) {
    // With a fixed number of nodes, each later one must still get a rank.
    const int later_nodes = shape.nodes > 0 ? shape.nodes - static_cast<int>(shares.size()) - 1 : 0;
    if (later_nodes < 0) break;
    shares.push_back({candidate.node, std::min(candidate.capacity, left - later_nodes)});
    left -= shares.back().ranks;
    if (left == 0) return shares;
  }
  return {};
}

std::vector<Share> LayOut(const FleetView& view, const Shape& shape, const ClassSet& classes,
                          absl::FunctionRef<int(NodeId)> capacity) {
  const Spreader spreader(view, shape, classes, capacity);
  std::vector<Share> shares = shape.uneven ? spreader.Unevenly() : spreader.Evenly();
  OrderByRack(view.fleet(), shares);
  return shares;
}

void OrderByRack(const Fleet& fleet, std::vector<Share>& shares) {
  if (shares.size() <= 2 || !fleet.has_topology()) return;
  std::ranges::stable_sort(shares, {}, [&](const Share& share) {
    const int rack = fleet.rack_of(share.node);
    return std::pair(fleet.rack(rack).zone, rack);
  });
}

}  // namespace muster::scheduler

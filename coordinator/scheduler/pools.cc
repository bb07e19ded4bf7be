#include "coordinator/scheduler/pools.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/text/names.h"
#include "coordinator/scheduler/placement/described_node.h"
#include "coordinator/scheduler/sharing/queue_quota.h"

namespace muster::scheduler {
namespace {

using config::Field;

constexpr int kMaxPools = 64;
constexpr int kMaxPoolNodes = 20'000;
constexpr int kMaxPoolGpus = 200'000;
constexpr HostResources kPlenty = {65536, int64_t{1} << 50, int64_t{1} << 55};

// The pools that could run the shape, those with an earlier precision first.
std::vector<int> SuitablePools(const std::vector<NodePool>& pools, const Shape& hardware) {
  std::vector<std::pair<ptrdiff_t, int>> ranked;
  for (int i = 0; i < std::ssize(pools); ++i) {
    const auto placement = FindPlacement(FleetView::Idle(*pools[i].fleet), hardware);
    if (!placement) continue;
    const auto choice = std::ranges::find(hardware.precisions, placement->precision);
    ranked.emplace_back(choice - hardware.precisions.begin(), i);
  }
  std::ranges::sort(ranked);
  std::vector<int> order;
  order.reserve(ranked.size());
  for (const auto& [choice, i] : ranked) order.push_back(i);
  return order;
}

// One pool, being filled with waiting jobs.
class Filling {
 public:
  Filling(const Fleet& fleet, int room) : view_(FleetView::AsItIs(fleet)), room_(room) {}

  bool Add(const Job& job) {
    const std::optional<Placement> placement = FindPlacement(view_, *job.shape);
    if (!placement) return false;
    const auto is_new = [&](const Share& share) { return !used_.contains(share.node); };
    if (nodes() + std::ranges::count_if(placement->shares, is_new) > room_) return false;
    for (const Share& share : placement->shares) used_.insert(share.node);
    view_.Take(job, *placement);
    return true;
  }

  int nodes() const { return static_cast<int>(used_.size()); }

 private:
  FleetView view_;
  int room_;
  absl::flat_hash_set<NodeId> used_;
};

}  // namespace

std::vector<NodePool> ReadPools(const Field& field) {
  std::vector<NodePool> pools;
  int64_t all_nodes = 0;
  int64_t all_gpus = 0;
  for (const auto& [name, entry] : field.Entries()) {
    if (!IsValidName(name)) entry.Fail(absl::StrCat("needs a name of ", kNameRule));
    auto fleet = std::make_shared<Fleet>();
    int64_t count = 0;
    Node node = ReadDescribedNode(
        entry, *fleet, kPlenty,
        {{"max_nodes", [&](const Field& f) { count = f.Integer(1, kMaxPoolNodes); }}});
    if (count == 0) entry.Fail("needs `max_nodes`, the most that its autoscaler would run");
    if (node.gpus.empty() && node.total.cpus == kPlenty.cpus) {
      entry.Fail("needs `devices`, `cpus` or both, as in an inventory");
    }
    all_nodes += count;
    all_gpus += count * std::ssize(node.gpus);
    if (all_nodes > kMaxPoolNodes || all_gpus > kMaxPoolGpus || std::ssize(pools) == kMaxPools) {
      entry.Fail(absl::StrCat("is past the limit of ", kMaxPools, " pools with ", kMaxPoolNodes,
                              " nodes and ", kMaxPoolGpus, " GPUs in all"));
      break;
    }
    node.labels[kPoolLabel] = name;
    for (; count > 0; --count) {
      node.name = absl::StrCat(count);
      fleet->Put(node);
    }
    pools.push_back({name, std::move(fleet)});
  }
  return pools;
}

Shape WithoutSoftware(Shape shape) {
  shape.software = {};
  shape.avoided_node = -1;
  return shape;
}

const NodePool* FindPool(const std::vector<NodePool>& pools, const Shape& shape) {
  if (pools.empty()) return nullptr;
  const std::vector<int> suitable = SuitablePools(pools, WithoutSoftware(shape));
  return suitable.empty() ? nullptr : &pools[suitable.front()];
}

std::vector<PoolDemand> PendingDemand(const State& state, const std::vector<NodePool>& pools,
                                      const std::vector<int>& room) {
  std::vector<PoolDemand> demands(pools.size());
  if (pools.empty()) return demands;
  std::vector<Filling> fillings;
  fillings.reserve(pools.size());
  for (size_t i = 0; i < pools.size(); ++i) fillings.emplace_back(*pools[i].fleet, room[i]);
  // More nodes do not help a job that its queue's maxima hold back.
  std::map<std::string, int64_t> headroom;
  std::map<std::pair<std::string, std::string>, int64_t> users_headroom;
  for (const auto& [owner, lines] : state.queue.by_owner()) {
    const QueueQuota quota(state.fleet, state.policy, owner.queue, state.running);
    int64_t& allowed_to_user =
        users_headroom
            .try_emplace({owner.queue, owner.user},
                         quota.rules().max_per_user - quota.HeldBy(owner.user).all)
            .first->second;
    int64_t& allowed =
        headroom.try_emplace(owner.queue, quota.rules().total.max - quota.total().all)
            .first->second;
    for (const auto& [kind, line] : lines) {
      const Job job = {std::make_shared<const Shape>(WithoutSoftware(*kind.shape))};
      const Shape& shape = *job.shape;
      const std::vector<int> suitable = SuitablePools(pools, shape);
      if (suitable.empty()) continue;
      size_t open = 0;
      for (const auto& [time, sequence] : line) {
        if (shape.wants_gpus() && shape.gpus > std::min(allowed, allowed_to_user)) break;
        if (state.running.nominations().contains(sequence)) continue;
        allowed -= shape.gpus;
        allowed_to_user -= shape.gpus;
        while (open < suitable.size() && !fillings[suitable[open]].Add(job)) ++open;
        PoolDemand& demand = demands[suitable[open < suitable.size() ? open : 0]];
        ++demand.jobs;
        demand.gpus += shape.gpus;
      }
    }
  }
  for (size_t i = 0; i < pools.size(); ++i) demands[i].nodes = fillings[i].nodes();
  return demands;
}

}  // namespace muster::scheduler

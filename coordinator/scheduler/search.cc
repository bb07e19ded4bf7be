#include "coordinator/scheduler/search.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "coordinator/scheduler/topology.h"

namespace muster::scheduler {
namespace {

// The most ranks on a core, for a CPU job that has more ranks than any nodes have cores.
constexpr int kRanksPerSharedCore = 8;

enum class Cores { kOwn, kShared };

// Device classes that one gang may draw from.
using Pool = std::vector<ClassId>;

struct Candidate {
  NodeId node;
  int capacity;  // In ranks.
};

int64_t CpusPerRank(const Shape& shape) {
  return shape.cpus > 0 ? shape.cpus : shape.wants_gpus() ? 0 : 1;
}

// What stays the same while pools and precisions are tried.
struct Query {
  const FleetView& view;
  const Shape& shape;
  Cores cores;
  SoftwareJudge software = {view.fleet(), shape, view.idle()};
};

std::vector<int> FreeGpus(Query& query, const Node& node, const Pool& pool) {
  std::vector<int> free;
  for (int i = 0; i < std::ssize(node.gpus); ++i) {
    const Gpu& gpu = node.gpus[i];
    if (query.view.IsFree(gpu) && std::ranges::count(pool, gpu.device_class) > 0 &&
        query.software.Against(node, gpu.device_class) == nullptr) {
      free.push_back(i);
    }
  }
  return free;
}

int Capacity(Query& query, const Node& node, const Pool& pool) {
  const Shape& shape = query.shape;
  if (!HasLabels(node, shape)) return 0;
  if (!shape.wants_gpus() && query.software.Against(node, node.cpu_class) != nullptr) return 0;
  const HostResources& free = query.view.Free(node);
  int64_t ranks = shape.wants_gpus() ? std::ssize(FreeGpus(query, node, pool)) : INT32_MAX;
  const auto limit = [&](int64_t available, int64_t per_rank) {
    if (per_rank > 0) ranks = std::min(ranks, std::max<int64_t>(available, 0) / per_rank);
  };
  const bool shares = query.cores == Cores::kShared && free.cpus == node.total.cpus;
  limit(free.cpus * (shares ? kRanksPerSharedCore : 1), CpusPerRank(shape));
  limit(free.memory_bytes, shape.memory_bytes);
  limit(free.disk_bytes, shape.disk_bytes);
  return static_cast<int>(ranks);
}

// Roomiest first.
std::vector<Candidate> Candidates(Query& query, const Pool& pool) {
  const FleetView& view = query.view;
  std::vector<NodeId> nodes;
  for (const ClassId id : pool) {
    const auto& indexed = view.idle() ? view.fleet().NodesWith(id) : view.fleet().OpenNodesWith(id);
    nodes.insert(nodes.end(), indexed.begin(), indexed.end());
  }
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  std::vector<Candidate> candidates;
  for (const NodeId id : nodes) {
    const int capacity = Capacity(query, view.node(id), pool);
    if (capacity > 0) candidates.push_back({id, capacity});
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::capacity);
  return candidates;
}

std::vector<Share> SpreadEvenly(std::vector<Candidate> candidates, const Shape& shape) {
  const int most_nodes = std::min(shape.ranks(), static_cast<int>(candidates.size()));
  for (int count = 1; count <= most_nodes; ++count) {
    if (shape.ranks() % count != 0 || (shape.nodes > 0 && count != shape.nodes)) continue;
    const int each = shape.ranks() / count;
    if (candidates[count - 1].capacity < each) continue;
    // GPUs are packed, to keep whole nodes free. CPU jobs go where they disturb least.
    if (shape.wants_gpus()) {
      std::erase_if(candidates, [&](const Candidate& c) { return c.capacity < each; });
      std::ranges::stable_sort(candidates, std::less(), &Candidate::capacity);
    }
    std::vector<Share> shares;
    for (const Candidate& c : std::span(candidates).first(count)) shares.push_back({c.node, each});
    return shares;
  }
  return {};
}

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

// Each usable class alone, then those of each vendor together.
std::vector<Pool> Pools(const Fleet& fleet, const Shape& shape, Precision precision) {
  std::vector<Pool> pools;
  std::map<std::pair<bool, Vendor>, Pool> mixes;
  for (ClassId id = 0; id < fleet.class_count(); ++id) {
    const DeviceClass& device_class = fleet.device_class(id);
    if (JudgeClass(device_class, shape, precision) != Cause::kFits) continue;
    // CPU models differ too little to keep a job on one.
    if (shape.wants_gpus()) pools.push_back({id});
    mixes[{device_class.simulated, device_class.vendor}].push_back(id);
  }
  for (auto& [key, mix] : mixes) {
    if (mix.size() > 1 || !shape.wants_gpus()) pools.push_back(std::move(mix));
  }
  return pools;
}

std::optional<Placement> Search(const FleetView& view, const Shape& shape, Cores cores) {
  Query query = {view, shape, cores};
  for (const Precision precision : shape.precisions) {
    std::optional<Placement> best;
    std::tuple<bool, bool, size_t, int64_t, int64_t> best_cost;
    for (const Pool& pool : Pools(view.fleet(), shape, precision)) {
      std::vector<Candidate> candidates = Candidates(query, pool);
      std::vector<Share> shares = shape.uneven ? SpreadUnevenly(candidates, shape)
                                               : SpreadEvenly(std::move(candidates), shape);
      if (shares.empty()) continue;
      const DeviceClass& first = view.fleet().device_class(pool.front());
      const auto cost = std::tuple(first.simulated, pool.size() > 1, shares.size(),
                                   std::ranges::count(first.native, true), first.memory_bytes);
      if (best && best_cost <= cost) continue;
      for (Share& share : shares) {
        if (!shape.wants_gpus()) break;
        const Node& node = view.node(share.node);
        share.gpus = BestConnected(node, FreeGpus(query, node, pool), share.ranks);
      }
      best = {precision, first.vendor, std::move(shares)};
      best_cost = cost;
    }
    if (best) return best;
  }
  return std::nullopt;
}

}  // namespace

const Node& FleetView::node(NodeId id) const {
  const auto changed = changed_.find(id);
  return changed != changed_.end() ? changed->second : fleet_->nodes()[id];
}

void FleetView::Take(const Shape& shape, const Placement& placement) {
  for (const Share& share : placement.shares) {
    Node& node = changed_.try_emplace(share.node, fleet_->nodes()[share.node]).first->second;
    node.free -= Reserved(shape, share.ranks, node.total);
    for (const int gpu : share.gpus) node.gpus[gpu].free = false;
  }
}

HostResources Reserved(const Shape& shape, int ranks, const HostResources& total) {
  return {std::min(CpusPerRank(shape) * ranks, total.cpus), shape.memory_bytes * ranks,
          shape.disk_bytes * ranks};
}

std::optional<Placement> FindPlacement(const FleetView& view, const Shape& shape) {
  if (std::optional<Placement> placement = Search(view, shape, Cores::kOwn)) return placement;
  const bool may_share_cores = !shape.wants_gpus() && shape.cpus == 0 && shape.ranks() > 1 &&
                               !Search(FleetView::Idle(view.fleet()), shape, Cores::kOwn);
  return may_share_cores ? Search(view, shape, Cores::kShared) : std::nullopt;
}

}  // namespace muster::scheduler

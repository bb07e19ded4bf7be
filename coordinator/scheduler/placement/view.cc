#include "coordinator/scheduler/placement/view.h"

#include <algorithm>

namespace muster::scheduler {

HostResources PerRank(const Shape& shape) {
  return {shape.cpus > 0 || shape.wants_gpus() ? shape.cpus : 1, shape.memory_bytes,
          shape.disk_bytes};
}

HostResources HostResourcesOf(const Shape& shape, int ranks, const HostResources& total) {
  const HostResources each = PerRank(shape);
  return {std::min(each.cpus * ranks, total.cpus), each.memory_bytes * ranks,
          each.disk_bytes * ranks};
}

int GpusOf(const Placement& placement) {
  int gpus = 0;
  for (const Share& share : placement.shares) gpus += std::ssize(share.gpus);
  return gpus;
}

double CpuWeightOf(const Fleet& fleet, const Shape& shape, const Placement& placement) {
  if (shape.wants_gpus()) return 0;
  const auto part = [](int64_t held, int64_t total) {
    return total > 0 ? static_cast<double>(held) / static_cast<double>(total) : 0;
  };
  double weight = 0;
  for (const Share& share : placement.shares) {
    const Node& node = fleet.nodes()[share.node];
    const HostResources held = HostResourcesOf(shape, share.ranks, node.total);
    weight += std::max<double>(node.gpus.size(), 1) *
              std::max({part(held.cpus, node.total.cpus),
                        part(held.memory_bytes, node.total.memory_bytes),
                        part(held.disk_bytes, node.total.disk_bytes)});
  }
  return weight;
}

ClassCounts ClassesOf(const Fleet& fleet, const Placement& placement) {
  ClassCounts counts;
  for (const Share& share : placement.shares) {
    const Node& node = fleet.nodes()[share.node];
    if (share.gpus.empty()) CountOf(counts, node.cpu_class);
    for (const int gpu : share.gpus) {
      if (gpu < std::ssize(node.gpus)) ++CountOf(counts, node.gpus[gpu].device_class);
    }
  }
  return counts;
}

ClassSet ClassSetOf(const Fleet& fleet, const Placement& placement) {
  ClassSet classes;
  for (const auto& [id, gpus] : ClassesOf(fleet, placement)) classes.push_back(id);
  std::ranges::sort(classes);
  return classes;
}

void Occupy(Occupancy& occupancy, const Node& node, const Job& job, const Share& share,
            int change) {
  if (node.one_user_at_a_time) occupancy.tenants.Add(job.info.user, change, 0);
  const HostResources held = HostResourcesOf(*job.shape, share.ranks, node.total);
  occupancy.free -= {held.cpus * change, held.memory_bytes * change, held.disk_bytes * change};
  for (const int gpu : share.gpus) {
    // A node can come back with fewer cards than a job was given.
    if (gpu < std::ssize(occupancy.takers)) occupancy.takers[gpu] += change;
  }
}

const Occupancy& FleetView::occupancy(NodeId id) const {
  const auto changed = changed_.find(id);
  return changed != changed_.end() ? changed->second : fleet_->occupancy(id, idle_);
}

const NodeBuckets& FleetView::ByFreeDevices(ClassId id) const {
  return id < std::ssize(buckets_) && buckets_[id] ? *buckets_[id]
                                                   : fleet_->ByFreeDevices(id, idle_);
}

int FleetView::FreeDevicesOf(const ClassSet& classes) const {
  int free = 0;
  for (const ClassId id : classes) free += ByFreeDevices(id).sum();
  return free;
}

bool FleetView::HasRoom(const Shape& shape, const Placement& placement) const {
  return std::ranges::all_of(placement.shares, [&](const Share& share) {
    const Occupancy& state = occupancy(share.node);
    const HostResources held = HostResourcesOf(shape, share.ranks, node(share.node).total);
    const auto covers = [](int64_t free, int64_t wanted) { return wanted == 0 || free >= wanted; };
    const auto is_free = [&](int gpu) {
      return gpu < std::ssize(state.takers) && state.takers[gpu] <= 0;
    };
    return TakesJobs(share.node) && !IsClosed(state) && std::ranges::all_of(share.gpus, is_free) &&
           covers(state.free.cpus, held.cpus) &&
           covers(state.free.memory_bytes, held.memory_bytes) &&
           covers(state.free.disk_bytes, held.disk_bytes);
  });
}

void FleetView::Change(const Job& job, const Placement& placement, int change) {
  buckets_.resize(fleet_->class_count());
  for (const Share& share : placement.shares) {
    const NodeId id = share.node;
    Occupancy& state = changed_.try_emplace(id, fleet_->occupancy(id, idle_)).first->second;
    const ClassCounts before = FreeDevices(node(id), state);
    Occupy(state, node(id), job, share, change);
    if (!TakesJobs(id)) continue;
    const ClassCounts after = FreeDevices(node(id), state);
    for (size_t i = 0; i < before.size(); ++i) {
      const auto [device_class, count] = before[i];
      if (count == after[i].second) continue;
      std::optional<NodeBuckets>& buckets = buckets_[device_class];
      if (!buckets) buckets = fleet_->ByFreeDevices(device_class, idle_);
      buckets->Move(id, count, after[i].second);
    }
  }
}

}  // namespace muster::scheduler

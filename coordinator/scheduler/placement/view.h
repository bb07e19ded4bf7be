// Placements, and a fleet with tentative ones on top.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/placement/fleet.h"
#include "coordinator/scheduler/queue.h"

namespace muster::scheduler {

struct Share {
  NodeId node = 0;
  int ranks = 0;
  std::vector<int> gpus;  // Indexes into the node's GPUs, ascending.

  bool operator==(const Share&) const = default;
};

// One vendor, one precision, and all nodes real or all simulated.
struct Placement {
  Precision precision = Precision::kFp32;
  Vendor vendor = Vendor::kCpu;
  std::vector<Share> shares;  // In the order of their ranks.

  bool operator==(const Placement&) const = default;
};

// What one rank asks for, and what `ranks` ranks hold on a node that has `total`.
HostResources PerRank(const Shape& shape);
HostResources HostResourcesOf(const Shape& shape, int ranks, const HostResources& total);

int GpusOf(const Placement& placement);

// What a CPU job counts as in the fair share, in V100s: of each node, the largest part that it
// holds of its cores, memory or disk, times the node's GPUs or else one. 0 for a GPU job.
double CpuWeightOf(const Fleet& fleet, const Shape& shape, const Placement& placement);

// The placement's GPUs by class. A CPU job has none, of its CPUs' classes.
ClassCounts ClassesOf(const Fleet& fleet, const Placement& placement);
// Those classes alone, ascending.
ClassSet ClassSetOf(const Fleet& fleet, const Placement& placement);

// Adds a taker of the share for a `change` of 1, and removes one for -1.
void Occupy(Occupancy& occupancy, const Node& node, const Job& job, const Share& share, int change);

// The fleet itself is not changed, and must outlive the view.
class FleetView {
 public:
  static FleetView AsItIs(const Fleet& fleet) { return {fleet, false}; }
  // Every known node is up and has no jobs.
  static FleetView Idle(const Fleet& fleet) { return {fleet, true}; }

  const Fleet& fleet() const { return *fleet_; }
  bool idle() const { return idle_; }
  const Node& node(NodeId id) const { return fleet_->nodes()[id]; }
  bool TakesJobs(NodeId id) const { return idle_ || node(id).unavailable_reason.empty(); }
  // Both are valid until the next Take or Release.
  const Occupancy& occupancy(NodeId id) const;
  const NodeBuckets& ByFreeDevices(ClassId id) const;
  int FreeDevicesOf(const ClassSet& classes) const;
  // The node as it would be if its jobs held nothing but GPUs.
  Occupancy GpusOnly(NodeId id) const { return {node(id).total, occupancy(id).takers}; }

  // A busy GPU can be taken again, for the job that is to follow. It is free once all release it.
  void Take(const Job& job, const Placement& placement) { Change(job, placement, 1); }
  void Release(const Job& job, const Placement& placement) { Change(job, placement, -1); }
  void Change(const Job& job, const Placement& placement, int change);
  // Whether the placement could be taken, with no GPU taken twice and no node overdrawn.
  bool HasRoom(const Shape& shape, const Placement& placement) const;

  // From now on, a node that runs one user's jobs at a time has no room while it has another's.
  // Until then, and after SeeAsAnyone, it is like any node.
  void SeeAs(const std::string& user) {
    if (fleet_->has_one_user_nodes()) user_ = user;
  }
  void SeeAsAnyone() { user_.reset(); }
  // For room that is wanted later: jobs that only store their files will be gone by then.
  void set_counts_saving(bool counts) { counts_saving_ = counts; }
  bool IsClosed(const Occupancy& occupancy) const {
    return user_ && occupancy.tenants.HasOtherThan(*user_, counts_saving_);
  }

 private:
  FleetView(const Fleet& fleet, bool idle) : fleet_(&fleet), idle_(idle) {}

  const Fleet* fleet_;
  bool idle_;
  std::optional<std::string> user_;
  bool counts_saving_ = true;
  absl::flat_hash_map<NodeId, Occupancy> changed_;
  std::vector<std::optional<NodeBuckets>> buckets_;  // By class; copied when first changed.
};

}  // namespace muster::scheduler

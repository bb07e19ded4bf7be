// Finds devices for all of one job's ranks.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/fleet.h"
#include "coordinator/scheduler/shape.h"
#include "coordinator/scheduler/suitability.h"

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
  std::vector<Share> shares;

  bool operator==(const Placement&) const = default;
};

// A fleet under an assumption, with tentative placements on top. The fleet itself is not changed,
// and must outlive the view.
class FleetView {
 public:
  static FleetView AsItIs(const Fleet& fleet) { return {fleet, false}; }
  // Every known node is up and has no jobs.
  static FleetView Idle(const Fleet& fleet) { return {fleet, true}; }

  const Fleet& fleet() const { return *fleet_; }
  bool idle() const { return idle_; }
  const Node& node(NodeId id) const;
  const HostResources& Free(const Node& node) const { return idle_ ? node.total : node.free; }
  bool IsFree(const Gpu& gpu) const { return idle_ || gpu.free; }

  void Take(const Shape& shape, const Placement& placement);

 private:
  FleetView(const Fleet& fleet, bool idle) : fleet_(&fleet), idle_(idle) {}

  const Fleet* fleet_;
  bool idle_;
  absl::flat_hash_map<NodeId, Node> changed_;
};

// What `ranks` ranks hold on a node that has `total`.
HostResources Reserved(const Shape& shape, int ranks, const HostResources& total);

// Takes the first of the shape's precisions that some set of free devices runs natively. Among
// those sets it prefers real nodes, one model, few nodes, and the least capable model; and on
// each node, the GPUs that are best connected.
std::optional<Placement> FindPlacement(const FleetView& view, const Shape& shape);

}  // namespace muster::scheduler

// Spreads one job's ranks over nodes: the fewest nodes, then the fewest racks, then the fullest.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/scheduler/placement/view.h"

namespace muster::scheduler {

struct Candidate {
  NodeId node = 0;
  int capacity = 0;  // In ranks.
};

// `capacity` gives the ranks that a node can take. The shares have no GPUs chosen yet, and there
// are none if the job does not fit.
std::vector<Share> LayOut(const FleetView& view, const Shape& shape, const ClassSet& classes,
                          absl::FunctionRef<int(NodeId)> capacity);

// Neighbouring ranks talk most, so a ring should cross between two racks only once.
void OrderByRack(const Fleet& fleet, std::vector<Share>& shares);

// Fills the candidates in their order. None if they do not hold the job.
std::vector<Share> SpreadUnevenly(const std::vector<Candidate>& candidates, const Shape& shape);

// Whether the job may have equal ranks on this many nodes.
inline bool SplitsOver(const Shape& shape, int nodes) {
  return shape.ranks() % nodes == 0 && (shape.nodes == 0 || shape.nodes == nodes);
}

}  // namespace muster::scheduler

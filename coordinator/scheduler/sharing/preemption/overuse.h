// Overuse: what a GPU job holds of a node's cores, memory and disk beyond its GPUs' share of them.
#pragma once

#include "coordinator/scheduler/placement/view.h"

namespace muster::scheduler {

// The overuse of `holder` that a job of the `rival` shape may have. There is none unless the rival
// asks for less of the node for each GPU, so jobs never take it from each other in a circle.
HostResources OveruseOf(const Shape& holder, int ranks, const Node& node, const Shape& rival);

bool Overuses(const Fleet& fleet, const Shape& holder, const Placement& placement,
              const Shape& rival);

// Frees the overuse on each of the placement's nodes for a `change` of -1, and takes it for 1.
void TakeOveruse(FleetView& view, const Shape& holder, const Placement& placement,
                 const Shape& rival, int change);

}  // namespace muster::scheduler

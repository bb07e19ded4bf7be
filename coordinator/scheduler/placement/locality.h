// Draws a job to the nodes that have its files. That is decided last, once its precision, its model
// and its layout are, so it never changes whether or when the job starts.
#pragma once

#include "coordinator/scheduler/placement/placer.h"

namespace muster::scheduler {

// Trades the placement's nodes for the job's former ones, and then for those that have the most of
// its large trees. `placer` has found the placement in this view, which has not taken it yet.
void PreferWarmNodes(const FleetView& view, const Queue& queue, Placer& placer, const JobInfo& job,
                     Placement& placement);

}  // namespace muster::scheduler

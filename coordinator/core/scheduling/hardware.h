// Translates between the API's nodes and jobs and the scheduler's terms.
#pragma once

#include "coordinator/core/records.h"
#include "coordinator/scheduler/explain/explain.h"
#include "coordinator/scheduler/placement/placer.h"

namespace muster {

// The node with everything free. Adds its device classes to `fleet`. GPUs come first in a valid
// node's devices, so the scheduler's GPU indexes are the API's device indexes.
scheduler::Node IdleNode(const v1::Node& node, scheduler::Fleet& fleet);

// For a spec that has its defaults. An elastic job's is its smallest.
scheduler::Shape ShapeOf(const v1::JobSpec& spec);
// With the precisions that the job's earlier attempts leave it.
scheduler::Shape ShapeOf(const JobRecord& job);

// "2 x Tesla T4".
std::string HardwareOf(const scheduler::Share& share, const scheduler::Fleet& fleet);

// Without device ids, which the scheduler does not know.
v1::Placement Describe(const scheduler::Placement& placement, const scheduler::Shape& shape,
                       const scheduler::Fleet& fleet);
v1::Explanation Describe(const scheduler::Explanation& explanation);

}  // namespace muster

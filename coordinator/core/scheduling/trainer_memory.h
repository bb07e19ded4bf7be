// The built-in trainer's memory plan, as the scheduler and `plan` use it.
#pragma once

#include <optional>

#include "coordinator/scheduler/placement/shape.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// Keeps a trainer's job off the devices that even its most frugal plan would not fit.
void AddTrainerMemory(const v1::JobSpec& spec, scheduler::Shape& shape);

// What one of the share's ranks may fill: its GPU, or else its part of the node's memory.
int64_t BytesPerRank(const v1::JobSpec& spec, const v1::NodeShare& share, const v1::Node& node);

// Nothing unless the job is a trainer's, and its model is known.
std::optional<v1::TrainerMemoryPlan> PlanTrainerMemory(const v1::JobSpec& spec,
                                                       const v1::Placement& placement,
                                                       int64_t bytes_per_rank);

}  // namespace muster

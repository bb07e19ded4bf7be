// What the trainer allocates, in bytes.
#pragma once

#include "common/training/memory_plan.h"

namespace muster {

// Never falls as the micro-batch grows, which the planner's search relies on.
MemoryUse EstimateMemory(const Workload& workload, const MemorySettings& settings);

}  // namespace muster

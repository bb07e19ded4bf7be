// What the trainer's settings cost, in bytes and in time.
#pragma once

#include <cstdint>

#include "common/training/memory_plan.h"

namespace muster {

MemoryUse EstimateMemory(const Workload& workload, const MemorySettings& settings);

// Only for ranking the settings of one workload.
double RelativeStepTime(const Workload& workload, const MemorySettings& settings);

// A larger micro-batch than this takes more memory and is no faster.
int64_t MostMicroBatchTokens(const Workload& workload);

}  // namespace muster

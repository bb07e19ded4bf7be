// What the trainer's settings cost, in bytes and in time.
#pragma once

#include <cstdint>

#include "common/training/memory_plan.h"

namespace muster {

// What a GPU holds beside tensors: kernels, and the libraries' workspaces.
inline constexpr int64_t kGpuContextBytes = 500 << 20;

// On a CPU, the most of a checkpoint that waits in memory for the disk.
inline constexpr int64_t kCpuCheckpointBytes = 64 << 20;

// The most tokens whose logits are held at once.
int64_t LossChunkTokens(const ModelConfig& config, bool on_gpu);

MemoryUse EstimateMemory(const Workload& workload, const MemorySettings& settings);

// Only for ranking the settings of one workload.
double RelativeStepTime(const Workload& workload, const MemorySettings& settings);

// A larger micro-batch than this takes more memory and is no faster.
int64_t MostMicroBatchTokens(const Workload& workload);

}  // namespace muster

// How a run fits its device. Pure functions: ranks that pass the same input get the same plan.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/precision/precision.h"
#include "common/training/model_config.h"
#include "common/training/options.h"

namespace muster {

struct Workload {
  ModelConfig config;
  TrainerOptions options;  // Resolved.
  Precision precision = Precision::kFp32;
  bool on_gpu = false;
  int ranks = 1;
};

struct MemorySettings {
  int64_t micro_batch_size = 1;
  bool gradient_checkpointing = false;
  bool shard_optimizer = false;    // Never with one rank.
  bool offload_optimizer = false;  // Never on a CPU.
  bool operator==(const MemorySettings&) const = default;
};

// One rank's peaks.
struct MemoryUse {
  int64_t device_bytes = 0;  // Without a GPU, this is system memory.
  int64_t host_bytes = 0;    // System memory beside a GPU; else 0.
};

struct MemoryPlan {
  MemorySettings settings;
  MemoryUse use;
  bool fits = false;  // Else `settings` are the most frugal that the options allow.
};

// The fastest settings that the options allow and that fit one rank's `available_bytes`.
MemoryPlan PlanMemory(const Workload& workload, int64_t available_bytes);

// What to try after `failed` ran out of memory; nothing if the options leave no smaller settings.
std::optional<MemoryPlan> StepDown(const Workload& workload, const MemorySettings& failed);

// The least `available_bytes` in which PlanMemory finds a fit.
int64_t LeastDeviceBytes(const Workload& workload);

// "micro-batches of 4, gradient checkpointing, about 3.2 GiB".
std::string Describe(const MemoryPlan& plan);

}  // namespace muster

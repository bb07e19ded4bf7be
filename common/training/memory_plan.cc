#include "common/training/memory_plan.h"

#include <algorithm>
#include <vector>

#include "common/text/units.h"
#include "common/training/memory_estimate.h"

namespace muster {
namespace {

// The share of the device that a plan may fill while a smaller plan exists.
constexpr double kComfortableShare = 0.9;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

std::vector<bool> Choices(const Workload& workload, std::optional<bool> given, bool applies) {
  if (!applies) return {false};
  if (given || workload.options.memory == MemoryMode::kManual) return {given.value_or(false)};
  return {false, true};
}

// Only sizes that cut a rank's share evenly: a larger one with as many passes would gain nothing.
std::vector<int64_t> MicroBatchSizes(const Workload& workload) {
  const TrainerOptions& options = workload.options;
  const int64_t share = DivideUp(options.batch_size, workload.ranks);
  if (options.micro_batch_size) return {std::min(*options.micro_batch_size, share)};
  std::vector<int64_t> sizes;
  int64_t limit = std::max<int64_t>(MostMicroBatchTokens(workload) / options.sequence_length, 1);
  while (limit > 0) {
    sizes.push_back(DivideUp(share, DivideUp(share, limit)));
    limit = sizes.back() - 1;
  }
  return sizes;
}

// Fastest first.
std::vector<MemoryPlan> AllowedPlans(const Workload& workload) {
  const TrainerOptions& options = workload.options;
  std::vector<MemoryPlan> plans;
  for (const int64_t size : MicroBatchSizes(workload)) {
    for (const bool offload : Choices(workload, options.offload_optimizer, workload.on_gpu)) {
      for (const bool recompute : Choices(workload, options.gradient_checkpointing, true)) {
        for (const bool shard : Choices(workload, options.shard_optimizer, workload.ranks > 1)) {
          const MemorySettings settings = {size, recompute, shard, offload};
          plans.push_back({settings, EstimateMemory(workload, settings), true});
        }
      }
    }
  }
  std::ranges::stable_sort(
      plans, {}, [&](const MemoryPlan& plan) { return RelativeStepTime(workload, plan.settings); });
  return plans;
}

int64_t DeviceBytes(const MemoryPlan& plan) { return plan.use.device_bytes; }

std::optional<MemoryPlan> FirstWithin(const std::vector<MemoryPlan>& plans, double bytes) {
  for (const MemoryPlan& plan : plans) {
    if (DeviceBytes(plan) <= bytes) return plan;
  }
  return std::nullopt;
}

}  // namespace

MemoryPlan PlanMemory(const Workload& workload, int64_t available_bytes) {
  const std::vector<MemoryPlan> plans = AllowedPlans(workload);
  if (const auto plan = FirstWithin(plans, available_bytes * kComfortableShare)) return *plan;
  MemoryPlan smallest = std::ranges::min(plans, {}, DeviceBytes);
  smallest.fits = DeviceBytes(smallest) <= available_bytes;
  return smallest;
}

std::optional<MemoryPlan> StepDown(const Workload& workload, const MemorySettings& failed) {
  const int64_t least = LeastDeviceBytes(workload);
  const int64_t excess = EstimateMemory(workload, failed).device_bytes - least;
  if (excess <= 0) return std::nullopt;
  // Giving up at least a third of what can be given up ends the search in a few tries.
  const int64_t limit = least + excess * 2 / 3;
  return FirstWithin(AllowedPlans(workload), limit);
}

int64_t LeastDeviceBytes(const Workload& workload) {
  return DeviceBytes(std::ranges::min(AllowedPlans(workload), {}, DeviceBytes));
}

std::string Describe(const MemoryPlan& plan) {
  const MemorySettings& settings = plan.settings;
  std::string text = "micro-batches of " + std::to_string(settings.micro_batch_size);
  if (settings.gradient_checkpointing) text += ", gradient checkpointing";
  if (settings.shard_optimizer) text += ", a sharded optimizer";
  if (settings.offload_optimizer) text += ", the optimizer in host memory";
  return text + ", about " + FormatBytes(plan.use.device_bytes);
}

}  // namespace muster

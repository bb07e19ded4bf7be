#include "coordinator/core/scheduling/trainer_memory.h"

#include "common/devices/device.h"
#include "common/text/units.h"
#include "coordinator/core/spec/trainer.h"

namespace muster {
namespace {

// Jobs that differ a little then share a shape, and are tried as one.
int64_t RoundedUp(int64_t bytes) {
  constexpr int64_t kStep = 64 * kMiB;
  return (bytes + kStep - 1) / kStep * kStep;
}

}  // namespace

void AddTrainerMemory(const v1::JobSpec& spec, scheduler::Shape& shape) {
  std::optional<Workload> workload = WorkloadOf(spec);
  if (!workload) return;
  workload->on_gpu = shape.wants_gpus();
  workload->ranks = shape.ranks();
  // For GPUs in every precision, since explanations try the others too.
  for (const Precision precision : kPrecisionsBestFirst) {
    workload->precision = precision;
    const int64_t least = LeastDeviceBytes(*workload);
    if (shape.wants_gpus()) {
      shape.least_gpu_bytes[static_cast<int>(precision)] =
          RoundedUp(least / kLeastUsablePercent * 100);
    } else if (spec.resources().memory_bytes() == 0 &&
               std::ranges::count(shape.precisions, precision) > 0) {
      shape.memory_bytes = std::max(shape.memory_bytes, RoundedUp(least));
    }
  }
}

int64_t BytesPerRank(const v1::JobSpec& spec, const v1::NodeShare& share, const v1::Node& node) {
  if (share.device_ids().empty()) {
    const int64_t reserved = spec.resources().memory_bytes();
    return reserved > 0 ? reserved : node.memory_bytes() / share.ranks();
  }
  int64_t least = INT64_MAX;
  for (const v1::Device& device : node.devices()) {
    if (std::ranges::count(share.device_ids(), device.id()) == 0) continue;
    least = std::min(least, device.memory_bytes());
  }
  return least;
}

std::optional<v1::TrainerMemoryPlan> PlanTrainerMemory(const v1::JobSpec& spec,
                                                       const v1::Placement& placement,
                                                       int64_t bytes_per_rank) {
  std::optional<Workload> workload = WorkloadOf(spec);
  if (!workload || bytes_per_rank == 0) return std::nullopt;
  workload->precision = *ParsePrecision(placement.precision());
  workload->on_gpu = spec.resources().gpus() > 0;
  workload->ranks = placement.world_size();
  const MemoryPlan plan = PlanMemory(*workload, bytes_per_rank);
  v1::TrainerMemoryPlan described;
  described.set_micro_batch_size(plan.settings.micro_batch_size);
  described.set_gradient_checkpointing(plan.settings.gradient_checkpointing);
  described.set_shard_optimizer(plan.settings.shard_optimizer);
  described.set_offload_optimizer(plan.settings.offload_optimizer);
  described.set_device_bytes(plan.use.device_bytes);
  described.set_host_bytes(plan.use.host_bytes);
  described.set_available_bytes(bytes_per_rank);
  return described;
}

}  // namespace muster

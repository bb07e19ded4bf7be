#include "trainer/loop/memory_budget.h"

#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/text/units.h"

namespace muster {
namespace {

// An estimate may be this much too high, so a run that seems to miss by less gets its try.
constexpr double kMostOverestimate = 1.2;

}  // namespace

MemoryBudget::MemoryBudget(Workload workload, int64_t available_bytes, const Reporter& reporter)
    : workload_(std::move(workload)),
      given_(workload_.options),
      reporter_(reporter),
      plan_(PlanMemory(workload_, available_bytes)) {
  if (!plan_.fits) {
    const std::string problem = "the smallest plan (" + Describe(plan_) + ") exceeds the " +
                                FormatBytes(available_bytes) + " that a rank has: " + Advice();
    if (plan_.use.device_bytes > kMostOverestimate * available_bytes) {
      throw std::runtime_error(problem);
    }
    reporter_.WarnOnce(problem);
  }
  reporter_.Planned(plan_);
}

void MemoryBudget::StepDown() {
  // State that has left the device does not come back.
  if (settings().shard_optimizer) workload_.options.shard_optimizer = true;
  if (settings().offload_optimizer) workload_.options.offload_optimizer = true;
  const std::optional<MemoryPlan> smaller = muster::StepDown(workload_, settings());
  const std::string problem = "out of memory with " + Describe(plan_);
  if (!smaller) throw std::runtime_error(problem + ": " + Advice());
  reporter_.WarnOnce(problem + "; going on with a smaller plan");
  plan_ = *smaller;
  reporter_.Planned(plan_);
}

std::string MemoryBudget::Advice() const {
  std::vector<std::string> ways;
  if (given_.memory == MemoryMode::kManual) ways.emplace_back("set `memory: auto`");
  if (given_.micro_batch_size > 1) ways.emplace_back("lower micro_batch_size");
  if (given_.gradient_checkpointing == false) ways.emplace_back("allow gradient_checkpointing");
  if (given_.shard_optimizer == false) ways.emplace_back("allow shard_optimizer");
  if (given_.offload_optimizer == false) ways.emplace_back("allow offload_optimizer");
  if (!given_.is_tiny() && given_.method != Method::kQlora) {
    ways.emplace_back(given_.method == Method::kFull ? "set `method: lora`"
                                                     : "set `method: qlora`");
  }
  ways.emplace_back("lower sequence_length");
  return absl::StrJoin(ways, ", ") + ", or use a device with more memory";
}

}  // namespace muster

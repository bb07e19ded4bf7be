#include "coordinator/scheduler/simulator/workload.h"

#include <algorithm>
#include <random>

#include "coordinator/scheduler/sharing/queue_quota.h"

namespace muster::simulator {
namespace {

// The standard's distributions differ between libraries; its engines do not.
double Uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

std::vector<Precision> DrawPrecisions(double percent, const std::array<double, 3>& mix) {
  using enum Precision;
  if (percent < mix[0]) return {kBf16};
  if (percent < mix[0] + mix[1]) return {kBf16, kFp16};
  return {kFp16, kBf16, kFp32};
}

void ScaleArrivals(Workload& workload, const scheduler::Fleet& fleet, std::optional<double> load) {
  double work = 0;
  for (const SimulatedJob& job : workload.jobs) work += job.gpus * job.work;
  const double first = workload.jobs.front().arrival;
  const double span = workload.jobs.back().arrival - first;
  double stretch = 1;
  if (span > 0 && work > 0) {
    const double own_load = work / (span * CapacityOf(fleet));
    workload.load = load.value_or(own_load);
    stretch = own_load / *workload.load;
  }
  for (SimulatedJob& job : workload.jobs) job.arrival = (job.arrival - first) * stretch;
}

}  // namespace

double CapacityOf(const scheduler::Fleet& fleet) {
  double capacity = 0;
  for (int id = 0; id < fleet.class_count(); ++id) capacity += CapacityOf(fleet, id);
  return capacity;
}

std::vector<scheduler::Option> WaysToRun(const Cluster& cluster, const SimulatedJob& job) {
  scheduler::Placer placer(cluster.fleet, job.shape);
  const scheduler::QueueQuota quota(cluster.fleet, cluster.policy, job.queue);
  std::vector<scheduler::Option> ways;
  for (const scheduler::Option& option : placer.options()) {
    if (placer.IsPossible(option) && quota.EverAllows(option.classes, job.gpus, true)) {
      ways.push_back(option);
    }
  }
  return ways;
}

absl::StatusOr<Workload> Prepare(const Trace& trace, const Cluster& cluster,
                                 const Assumptions& assumptions) {
  std::mt19937_64 random(assumptions.seed);
  Workload workload;
  for (const TraceJob& row : trace.jobs) {
    SimulatedJob job = {row};
    const double percent = 100 * Uniform(random);
    job.saves = Uniform(random) < assumptions.saving;
    job.whim = Uniform(random);
    if (job.precisions.empty()) job.precisions = DrawPrecisions(percent, assumptions.mix);
    if (job.queue.empty()) job.queue = scheduler::kDefaultQueue;
    job.shape = {
        .precisions = job.precisions, .gpus = job.gpus, .gpu_memory_bytes = job.gpu_memory_bytes};
    // As its user would, on being refused.
    job.shape.uneven = WaysToRun(cluster, job).empty();
    const std::vector<scheduler::Option> ways = WaysToRun(cluster, job);
    if (ways.empty()) {
      ++workload.refused;
      continue;
    }
    workload.least_mean_completion +=
        job.work / std::ranges::max(ways, {}, &scheduler::Option::speed).speed;
    workload.with_own_precision += row.precisions.empty() ? 0 : 1;
    workload.jobs.push_back(std::move(job));
  }
  if (workload.jobs.empty()) {
    return absl::InvalidArgumentError(
        "the cluster could run none of the trace's jobs; give it as many GPUs as they need, in "
        "their precisions and within their queues' maxima");
  }
  workload.least_mean_completion /= workload.jobs.size();
  ScaleArrivals(workload, cluster.fleet, assumptions.load);
  return workload;
}

}  // namespace muster::simulator

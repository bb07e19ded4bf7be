// A trace made ready for one fleet. Every policy gets the same.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/scheduler/placement/placer.h"
#include "coordinator/scheduler/simulator/fleet_file.h"
#include "coordinator/scheduler/simulator/trace.h"

namespace muster::simulator {

// What a trace does not say.
struct Assumptions {
  std::optional<double> load;  // Unset keeps the arrivals as they are.
  uint64_t seed = 1;
  // Percentages: bf16 only, bf16 with fp16 as its fallback, and any precision.
  std::array<double, 3> mix = {30, 40, 30};
  double saving = 1;  // The share of jobs that save on SIGTERM. The others start again.
  // For both of these the cards are held, and no work is done.
  double save_seconds = 60;
  double restart_seconds = 120;
};

inline constexpr double kEmulationSlowdown = 4.3;
// For a job that falls back to fp32 on a card that has something faster.
inline constexpr double kFp32Slowdown = 2;

struct SimulatedJob : TraceJob {
  scheduler::Shape shape;
  bool saves = false;
  double whim = 0;  // From 0 to 1, for a user who picks a model at random.
};

struct Workload {
  std::vector<SimulatedJob> jobs;  // In order of arrival, the first at 0; never empty.
  int refused = 0;                 // Left out, since the cluster could never run them.
  int with_own_precision = 0;
  double least_mean_completion = 0;  // If each job had the fastest cards that suit it, at once.
  // The work that arrives, over what the fleet could do meanwhile. Unset if it all comes at once.
  std::optional<double> load;
};

// In V100s: of one class, and of them all.
inline double CapacityOf(const scheduler::Fleet& fleet, scheduler::ClassId id) {
  return fleet.speed(id) * fleet.device_count(id);
}
double CapacityOf(const scheduler::Fleet& fleet);

// The options for one model, or a needed mix, on which the cluster would ever start the job.
std::vector<scheduler::Option> WaysToRun(const Cluster& cluster, const SimulatedJob& job);

// INVALID_ARGUMENT if the cluster could run none of the jobs.
absl::StatusOr<Workload> Prepare(const Trace& trace, const Cluster& cluster,
                                 const Assumptions& assumptions);

}  // namespace muster::simulator

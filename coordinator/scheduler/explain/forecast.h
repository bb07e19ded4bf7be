// What the policy will do with one job, and why: for `why` and `plan`. Worked out on demand.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/jobs/wait.h"
#include "coordinator/scheduler/explain/blockers.h"
#include "coordinator/scheduler/schedule.h"

namespace muster::scheduler {

struct Forecast {
  Wait wait = Wait::kNone;
  // Any user may read it. Explain counts the devices by cause, for kHardware and kBusy.
  std::string reason;
  std::optional<Blockers> blockers;  // For kBusy, if devices that suit it are free.
  // Where it starts, or the devices that are kept or reserved for it.
  std::optional<Placement> placement;
  std::vector<Victim> victims;  // Those that it would evict now.
  int place = 0;                // From 1, among the jobs that wait for any of the same devices.
  // If every job ran to its time limit and no other came. Unset if that does not settle it.
  std::optional<absl::Time> start;
  std::string hint;  // The mildest change to the job that would start it now.
  std::string user;  // Whose job it is.
};

// Whether a queue's rules would ever let the job start on one of the fleet's models that suit it.
bool RulesAllow(const Fleet& fleet, const Policy& policy, const Shape& shape, const JobInfo& info);

struct Cycle;

// Tells what jobs wait for, at less cost than ForecastFor. The state must not change meanwhile.
class QuickForecaster {
 public:
  // `reservations` are those of the last cycle.
  QuickForecaster(const State& state, const std::vector<BackfillReservation>& reservations,
                  absl::Time now);
  ~QuickForecaster();

  // Only `wait`, `reason` and `blockers`. The job must be in the queue.
  Forecast At(int64_t sequence);

 private:
  const std::unique_ptr<Cycle> cycle_;
};

// The job must be in the queue.
Forecast ForecastFor(const State& state, int64_t sequence, absl::Time now);

// For a job that would be submitted now, with the next sequence. It takes a copy of the queue.
Forecast Preview(const State& state, const Shape& shape, const JobInfo& info, absl::Time now);

}  // namespace muster::scheduler

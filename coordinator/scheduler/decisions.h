// What one cycle of the scheduler wants done.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/scheduler/placement/view.h"

namespace muster::scheduler {

inline constexpr int64_t kNoJob = -1;

struct Start {
  std::string job_id;
  Placement placement;
  int64_t sequence = 0;
  absl::Time deadline = absl::InfiniteFuture();  // By the job's time limit, or its queue's.
  int64_t backfills = kNoJob;  // The job whose reserved devices it takes, and must give back.

  bool operator==(const Start&) const = default;
};

// Why a running job must save and stop.
enum class PreemptionReason {
  kBackfill,  // It ran on devices that were reserved for the other job.
  kReclaim,   // It ran on borrowed quota.
  kPriority,
  kTurn,  // It has had much more GPU time.
  kMove,  // Better devices are kept for it.
  kGrow,  // More devices are.
};

struct Victim {
  std::string job_id;
  int64_t sequence = 0;
  PreemptionReason reason = PreemptionReason::kPriority;

  bool operator==(const Victim&) const = default;
};

// Devices that are kept for a job until the jobs on them have left; a later cycle then starts it.
// A job that moves is its own victim. There is none where the devices were being left anyway.
struct Preemption {
  Start start;
  std::vector<Victim> victims;

  bool operator==(const Preemption&) const = default;
};

// Devices that a blocked job is collecting. Each cycle works them out anew.
struct BackfillReservation {
  std::string job_id;
  int64_t sequence = 0;
  Placement placement;
  absl::Time start;  // At the latest; infinite if a job in its way has no limit.
  absl::Time endless_since = absl::InfiniteFuture();  // When the oldest such job started.
  bool is_stalled = false;  // No start is in sight, so other users' jobs may take its devices.

  bool operator==(const BackfillReservation&) const = default;
};

struct Decisions {
  std::vector<Start> starts;
  std::vector<Preemption> preemptions;
  std::vector<int64_t> timed_out;           // Running jobs that are to be stopped for good.
  std::vector<int64_t> lapsed_nominations;  // Jobs whose kept devices are no longer to be had.
  std::vector<BackfillReservation> reservations;
  absl::Time wake_at = absl::InfiniteFuture();  // For the next cycle, if no event comes first.
  bool is_partial = false;                      // A quick cycle has left waiting jobs untried.

  bool operator==(const Decisions&) const = default;
};

}  // namespace muster::scheduler

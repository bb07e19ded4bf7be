// Which running jobs a waiting one may preempt, from when, and at what cost.
#pragma once

#include <optional>

#include "coordinator/scheduler/sharing/preemption/victim_selection.h"
#include "coordinator/scheduler/waiter.h"

namespace muster::scheduler {

// A job that has been preempted before runs undisturbed until then.
inline absl::Time ProtectedUntil(const RunningJob& job, const Policy& policy) {
  return job.started_at + job.info.interruptions * policy.min_run + 2 * job.info.lost;
}

// Least attained service: the GPU time after which a job that saves gives way to this one.
inline absl::Duration TurnFor(const Waiter& waiter) {
  return 2 * AttainedService(waiter.job) + waiter.shape.gpus * waiter.draft.policy.turn;
}

// Why the waiter may preempt such jobs on this class, however long they have run; or nothing.
std::optional<PreemptionReason> ReasonToPreempt(const Running::Peers& peers, ClassId device_class,
                                                const Waiter& waiter, const Option& option,
                                                bool is_same_user);

struct Eligibility {
  absl::Time from = absl::InfiniteFuture();  // Infinite is never.
  PreemptionReason reason = PreemptionReason::kPriority;
};

// When and why the job may be the waiter's victim.
Eligibility EligibilityOf(const RunningJob& job, const Waiter& waiter, const Option& option);

Cost CostOfPreempting(const RunningJob& job, const Draft& draft);

// Whether the waiter is within its guarantee, and so may reclaim what other queues' jobs overuse.
bool MayReclaimOveruse(const Waiter& waiter, const ClassSet& classes);
// For a waiter that may: whether this is such a job.
bool OwesOveruse(const Job& job, const Placement& placement, const Waiter& waiter);

}  // namespace muster::scheduler

// Short names for the stored records, and what can be read off them.
#pragma once

#include <algorithm>
#include <vector>

#include "absl/time/time.h"
#include "common/jobs/states.h"
#include "muster/store/v1/records.pb.h"

namespace muster {

namespace records = store::v1;
using records::AttemptRecord;
using records::JobRecord;
using records::NodeRecord;
using records::PartRecord;
using records::UsageRecord;

// Older use has no bearing on the fair share after a restart.
inline constexpr absl::Duration kUsageMemory = absl::Hours(24 * 60);

// What the store holds for a coordinator that is starting.
struct StoredState {
  int64_t epoch = 1;
  int64_t last_job_sequence = 0;
  std::vector<JobRecord> unfinished_jobs;
  std::vector<NodeRecord> nodes;
  std::vector<UsageRecord> recent_usage;  // Of the last kUsageMemory.
};

inline bool IsPending(const JobRecord& job) { return job.state() == records::JOB_STATE_PENDING; }
inline bool IsFinal(const JobRecord& job) { return job.state() >= records::JOB_STATE_SUCCEEDED; }
inline bool IsRunning(const JobRecord& job) { return job.state() == records::JOB_STATE_RUNNING; }

static_assert(kApiWords<JobState>.size() == records::JobState_MAX);
static_assert(kApiWords<AttemptOutcome>.size() == records::Outcome_MAX);
inline JobState StateOf(const JobRecord& job) { return static_cast<JobState>(job.state()); }
inline AttemptOutcome OutcomeOf(const AttemptRecord& attempt) {
  return static_cast<AttemptOutcome>(attempt.outcome());
}

// Whether it ends because its cards or its launch mode did not suit the script.
inline bool IsUnsuited(const AttemptRecord& attempt) {
  return attempt.has_finding() || attempt.overflowed();
}

inline std::string_view QueueOf(const v1::JobSpec& spec) {
  if (spec.queue().empty()) return "default";
  return spec.queue();
}

inline bool IsPreemptible(const v1::JobSpec& spec) {
  return !spec.has_preemptible() || spec.preemptible();
}

// The job must have an attempt.
inline const AttemptRecord& LastAttempt(const JobRecord& job) { return *job.attempts().rbegin(); }
inline AttemptRecord& LastAttempt(JobRecord& job) { return *job.mutable_attempts()->rbegin(); }

inline const std::string& NodeOf(const AttemptRecord& attempt, int node_index) {
  return attempt.placement().nodes(node_index).node();
}

// Whether the part has got this far, or is no longer waited for.
inline bool Reached(const PartRecord& part, v1::AttemptPhase phase) {
  return part.abandoned() || part.phase() >= phase;
}

inline bool AllReached(const AttemptRecord& attempt, v1::AttemptPhase phase) {
  return std::ranges::all_of(attempt.parts(), [&](auto& part) { return Reached(part, phase); });
}

// A gang holds all its devices until its last rank has ended.
inline bool HoldsDevices(const JobRecord& job) {
  return IsRunning(job) && !AllReached(LastAttempt(job), v1::ATTEMPT_PHASE_ENDED);
}

}  // namespace muster

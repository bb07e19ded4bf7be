// Short names for the stored records, and what can be read off them.
#pragma once

#include <algorithm>

#include "common/jobs/states.h"
#include "muster/store/v1/records.pb.h"

namespace muster {

namespace records = store::v1;
using records::AttemptRecord;
using records::JobRecord;
using records::NodeRecord;
using records::PartRecord;
using records::UsageRecord;

inline bool IsFinal(const JobRecord& job) { return job.state() >= records::JOB_STATE_SUCCEEDED; }
inline bool IsRunning(const JobRecord& job) { return job.state() == records::JOB_STATE_RUNNING; }
inline JobState StateOf(const JobRecord& job) { return static_cast<JobState>(job.state()); }
inline AttemptOutcome OutcomeOf(const AttemptRecord& attempt) {
  return static_cast<AttemptOutcome>(attempt.outcome());
}

// Whether it ends because its cards or its launch mode did not suit the script.
inline bool IsMisfit(const AttemptRecord& attempt) {
  return attempt.has_finding() || attempt.overflowed();
}

inline std::string_view QueueOf(const v1::JobSpec& spec) {
  if (spec.queue().empty()) return "default";
  return spec.queue();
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

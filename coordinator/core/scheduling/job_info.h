// What the scheduler's policy is told of a job. It all follows from the record, so a coordinator
// that restarts tells it the same.
#pragma once

#include "absl/time/time.h"
#include "coordinator/core/records.h"
#include "coordinator/scheduler/decisions.h"
#include "coordinator/scheduler/queue.h"

namespace muster {

// Whether the job is taken to go on from what it saved. What a node has seen outweighs the spec.
bool Resumes(const JobRecord& job);

// For a new job's owner, in one line: whether it resumes, and else how to make it.
std::string ResumeNote(const JobRecord& job);

// The digests of its workdir and inputs, which nodes keep in their caches.
std::vector<std::string> CacheableTreesOf(const v1::JobSpec& spec);

// An attempt that is under way counts only towards `resumes`.
scheduler::JobInfo JobInfoOf(const JobRecord& job, absl::Time now);

// Why a victim stops, for its owner.
std::string WhyDisplaced(scheduler::PreemptionReason grounds, const std::string& for_job,
                         const v1::Placement& next);

}  // namespace muster

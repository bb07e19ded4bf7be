// How an attempt is judged, and what that makes of its job.
// These functions change one job's record and nothing else.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "coordinator/core/jobs/adaptation.h"
#include "coordinator/core/records.h"

namespace muster {

void EndJob(JobRecord& job, records::JobState state, int exit_code, const std::string& reason,
            absl::Time now);

// Whether the waiting job's last attempt was given up only because all its nodes fell silent.
bool CanBeReadopted(const JobRecord& job);
// Takes that verdict back.
void Readopt(JobRecord& job);
// For when a node is told of another's loss: it may end its ranks on that word at any later time.
// Returns whether the record changed.
bool RuleOutReadoption(JobRecord& job);

// Whether another attempt may follow the last, if that does not succeed.
bool MayTryAgain(const JobRecord& job);

// Its wait is over: `earlier` is the last of its `after` to succeed, or did not, so this one fails.
void TakeEarlierJobsEnd(JobRecord& job, const JobRecord& earlier, absl::Time now);

// Once nothing more is awaited from any node, gives the attempt its outcome and makes the job
// pending or final. Returns whether it did. `could_run` is asked after a finding.
bool JudgeIfComplete(JobRecord& job, CouldRun could_run, absl::Time now);

}  // namespace muster

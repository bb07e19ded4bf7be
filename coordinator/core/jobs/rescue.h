// Lets a job go on from what a surviving rank has saved after a failure. These functions change
// only one job's record.
#pragma once

#include "absl/time/time.h"
#include "coordinator/core/records.h"

namespace muster {

// As in Assignment.
bool HasLostRank(const JobRecord& job);

// Takes in what a node says of that. Returns whether it was news.
bool ApplyRescue(PartRecord& part, const v1::AttemptReport& report);

// For an attempt that is being judged: commits the newest such checkpoint unless a node objects.
// It takes no other node's part, so a node may be lost.
void CommitRescue(JobRecord& job, absl::Time now);

}  // namespace muster

// Where a job's time went: what was kept, what was lost, and what its owner is charged.
#pragma once

#include <vector>

#include "absl/time/time.h"
#include "coordinator/core/records.h"

namespace muster {

inline int64_t HourOf(absl::Time time) { return absl::ToUnixSeconds(time) / 3600; }

// When the attempt gave up its devices; `now` while it has them.
absl::Time HeldUntil(const AttemptRecord& attempt, absl::Time now);

// Up to when its work is in a checkpoint or a result; its start if none is. A running attempt is
// expected to keep all of it.
absl::Time KeptUntil(const AttemptRecord& attempt, absl::Time now);

struct RankSeconds {
  double allocated = 0;
  double useful = 0;  // The part up to KeptUntil that was not spent on starting.
};
RankSeconds RankSecondsOf(const AttemptRecord& attempt, absl::Time now);

v1::Goodput GoodputOf(const JobRecord& job, absl::Time now);

// The last attempt's GPU time that is not booked yet, by hour and model.
std::vector<UsageRecord> UnbookedUsage(const JobRecord& job, absl::Time now);

// How long after its last attempt the job waits, for having failed at once time after time.
absl::Duration BackoffOf(const JobRecord& job);

}  // namespace muster

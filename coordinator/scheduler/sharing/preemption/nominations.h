// The second half of a preemption: starting the job once its victims have left.
#pragma once

#include "coordinator/scheduler/draft.h"

namespace muster::scheduler {

// Starts each nominated job, keeps its devices for longer, or lets the nomination lapse. Returns
// the jobs whose nominations have not lapsed.
absl::flat_hash_set<int64_t> SettleNominations(Draft& draft);

}  // namespace muster::scheduler

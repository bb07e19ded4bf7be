// Finds the jobs that keep a waiting one off devices that are free.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduler/schedule.h"

namespace muster::scheduler {

struct Blockers {
  std::vector<std::string> job_ids;  // Without those that only store their files.
  std::string reason;                // Names nodes and jobs, and nothing private to any job.
};

// On one set of nodes that would hold the job but for other jobs' cores, memory or disk, or for
// their being another user's. Nothing if there is no such set.
std::optional<Blockers> FindBlockers(const State& state, const Job& job, Placer& placer,
                                     const Option& option);

}  // namespace muster::scheduler

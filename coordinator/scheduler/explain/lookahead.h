// Tells where jobs whose attempts are ending would go next.
#pragma once

#include <optional>

#include "coordinator/scheduler/cycle.h"

namespace muster::scheduler {

// Much cheaper than a forecast, since it leaves out the jobs that wait with no devices kept for
// them. Not thread-safe. The state must outlive it.
class Lookahead {
 public:
  Lookahead(const State& state, absl::Time now);

  // For a job that is not in the queue, described as it would be there. Nothing if it would have
  // to wait. Later calls find those devices taken.
  std::optional<Placement> Place(Job job);

 private:
  std::deque<Job> jobs_;  // The cycle points to them.
  Cycle cycle_;
};

}  // namespace muster::scheduler

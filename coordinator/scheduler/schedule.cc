#include "coordinator/scheduler/schedule.h"

#include "coordinator/scheduler/pass.h"

namespace muster::scheduler {

Decisions Decide(const State& state, absl::Time now) { return Pass(state, now).Run(); }

std::vector<Start> Schedule(const Fleet& fleet, const Queue& queue) {
  const Running none;
  const Policy policy = {.reserve_after = absl::InfiniteDuration()};
  return Decide({fleet, queue, none, policy}, absl::UnixEpoch()).starts;
}

}  // namespace muster::scheduler

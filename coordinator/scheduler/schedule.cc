#include "coordinator/scheduler/schedule.h"

#include "coordinator/scheduler/cycle.h"

namespace muster::scheduler {

Decisions Decide(const State& state, absl::Time now) { return Cycle(state, now).Run(); }

Decisions DecideQuickly(const State& state, absl::Time now) {
  constexpr size_t kDepth = 256;
  return Cycle(state, now).Run(kDepth);
}

}  // namespace muster::scheduler

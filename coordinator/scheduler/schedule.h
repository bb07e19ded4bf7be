// Decides which jobs start, stop and move. docs/operate/queues.md gives the rules.
#pragma once

#include "coordinator/scheduler/decisions.h"
#include "coordinator/scheduler/placement/placer.h"
#include "coordinator/scheduler/queue.h"
#include "coordinator/scheduler/running.h"
#include "coordinator/scheduler/sharing/policy.h"

namespace muster::scheduler {

struct State {
  const Fleet& fleet;  // With the running jobs' devices marked as busy.
  const Queue& queue;
  const Running& running;
  const Policy& policy;
};

// No I/O, clock or locks: equal inputs give equal results. The caller cycles them to
// Running::Apply, signals the victims, moves each started job from the queue to Running::Add, and
// calls again after any event and at `wake_at`.
[[nodiscard]] Decisions Decide(const State& state, absl::Time now);

// The same, at a cost that does not grow with the number of shapes: it stops at the first few
// hundred in line. If it is partial, the caller owes a call of Decide soon.
[[nodiscard]] Decisions DecideQuickly(const State& state, absl::Time now);

}  // namespace muster::scheduler

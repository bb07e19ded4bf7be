// A scheduler's whole state, for those that act on its decisions with no cluster behind them.
#pragma once

#include "coordinator/scheduler/schedule.h"

namespace muster::scheduler {

struct OwnedState {
  Fleet fleet;
  Queue queue;
  Running running;
  Policy policy;

  State state() const { return {fleet, queue, running, policy}; }
  // Starts what is to start. The victims keep their devices until End is called for them.
  void Apply(const Decisions& decisions, absl::Time now);
  // Frees a running job's devices for good.
  void End(int64_t sequence, absl::Time now);
  // Frees them, and has the job wait again.
  void Requeue(int64_t sequence, absl::Time now, bool saved);
};

}  // namespace muster::scheduler

// One scheduling cycle, from its parts. Forecasts ask those about the state that it has left.
#pragma once

#include "coordinator/scheduler/sharing/backfill.h"

namespace muster::scheduler {

// Not thread-safe. The state must outlive it.
struct Cycle {
  Cycle(const State& state, absl::Time now) : draft(state, now) {}
  Cycle(const Cycle&) = delete;

  // Once only. It stops when it has looked at more shapes than `depth`.
  Decisions Run(size_t depth = kUnlimited);
  // In place of Run: takes the devices that are nominated or reserved already.
  void KeepAsLastCycleLeft(const std::vector<BackfillReservation>& reservations);

  Draft draft;
  Demands demands{draft};
  Backfill backfill{draft, demands};
};

}  // namespace muster::scheduler

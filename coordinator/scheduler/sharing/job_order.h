// The order in which waiting jobs are tried: within the guarantee first, then by priority, by fair
// share, and by age with least attained service.
#pragma once

#include "absl/functional/function_ref.h"
#include "coordinator/scheduler/demand.h"

namespace muster::scheduler {

// A job's standing in line. The lowest goes first.
struct Standing {
  bool borrows = false;
  int minus_priority = 0;
  double usage = 0;
  Queue::Place place;

  auto operator<=>(const Standing&) const = default;
};

Standing StandingOf(Draft& draft, const Demand& demand, const Queue::Owner& owner,
                    Queue::Place place);

enum class TurnResult { kServed, kBlocked, kAllBlocked };

// Gives jobs their turns, and passes over those in line behind a blocked one. After more shapes
// than `depth`, it stops and marks the decisions as partial.
void ServeInOrder(Draft& draft, Demands& demands, size_t depth,
                  absl::FunctionRef<TurnResult(const Job&, Demand&)> serve);

}  // namespace muster::scheduler

// Finds the few running jobs and nodes among which a waiter's victims are worth selecting.
#pragma once

#include <optional>

#include "coordinator/scheduler/sharing/preemption/victim_selection.h"
#include "coordinator/scheduler/waiter.h"

namespace muster::scheduler {

struct SearchResult {
  std::optional<VictimSet> victims;
  int looks = 0;  // What the search has cost, in running jobs looked at.
};

// The cheapest set of jobs that could be stopped now to let the waiter run with this option.
SearchResult SearchForVictims(const Waiter& waiter, const Option& option);

}  // namespace muster::scheduler

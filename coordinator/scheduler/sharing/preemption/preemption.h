// Makes room for a job that does not fit.
#pragma once

#include <span>

#include "coordinator/scheduler/sharing/backfill.h"

namespace muster::scheduler {

// Returns whether victims are now leaving for the job, or it has started on what reservations
// overuse. `reserved` are the cycle's reservations.
bool TryPreempt(const Waiter& waiter, Demands& demands, std::span<const Reserved> reserved);

}  // namespace muster::scheduler

// Pass: reclaiming a guarantee from other queues' jobs that hold, or have reserved, more of a node
// than their GPUs' share.
#include <algorithm>

#include "coordinator/scheduler/excess.h"
#include "coordinator/scheduler/pass.h"
#include "coordinator/scheduler/shortlist.h"

namespace muster::scheduler {

bool Pass::MayReclaimExcess(const Waiter& waiter, const Pool& pool) const {
  const Shape& shape = *waiter.job.shape;
  return !state_.policy.queues.empty() && shape.wants_gpus() && shape.wants_host() &&
         waiter.account.Guarantees(pool, shape.gpus);
}

bool Pass::OwesExcess(const Job& job, const Placement& placement, const Waiter& waiter) const {
  const Ticket& ticket = job.ticket;
  return (ticket.preemptible || ticket.by_plain_user) && ticket.queue != waiter.job.ticket.queue &&
         HasExcess(state_.fleet, *job.shape, placement, *waiter.job.shape);
}

bool Pass::YieldsExcessNow(const RunningJob& job, const Waiter& waiter) {
  if (!OwesExcess(job, job.start.placement, waiter)) return false;
  WakeAt(ProtectedUntil(job));
  return ProtectedUntil(job) <= now_;
}

bool Pass::FindsExcessBesideFreeGpus(const Waiter& waiter, const Option& option) {
  Seeker& seeker = waiter.demand.seeker;
  Shortlist emptiest(view_, seeker, option);
  emptiest.AddEmptiest();
  return std::ranges::any_of(emptiest.nodes(), [&](NodeId node) {
    const Occupancy& occupancy = view_.occupancy(node);
    const Occupancy gpus_only = {view_.node(node).total, occupancy.takers};
    return seeker.Capacity(view_, node, occupancy, option) <
               seeker.Capacity(view_, node, gpus_only, option) &&
           std::ranges::any_of(
               state_.running.On(node),
               [&](int64_t sequence) {
                 ++looks_;
                 return YieldsExcessNow(*state_.running.Find(sequence), waiter);
               });
  });
}

// Else a job could do by waiting what it may not do by running.
bool Pass::UseReservedExcess(const Waiter& waiter) {
  absl::InlinedVector<const Reserved*, 2> owing;
  for (const Reserved& reserved : reserved_) {
    if (MayReclaimExcess(waiter, reserved.pool) &&
        OwesExcess(*reserved.job, reserved.reservation.placement, waiter)) {
      owing.push_back(&reserved);
    }
  }
  if (owing.empty()) return false;
  const auto take_excess = [&](int change) {
    for (const Reserved* reserved : owing) {
      TakeExcess(view_, *reserved->job->shape, reserved->reservation.placement, *waiter.job.shape,
                 change);
    }
  };
  take_excess(-1);
  Seeker& seeker = waiter.demand.seeker;
  std::optional<Placement> placement = seeker.Best(
      [&](const Option& option) -> std::optional<Placement> {
        if (BarTo(waiter, option) != Bar::kNone || !MayReclaimExcess(waiter, option.pool)) {
          return std::nullopt;
        }
        return seeker.Place(view_, option);
      },
      [&](const Option& option) { return Bf16IsWanted(waiter, option); });
  std::optional<Eviction> eviction;
  if (!placement) eviction = FindEviction(waiter, kNoJob, nullptr);
  take_excess(1);
  if (!placement && !eviction) return false;
  if (placement) Begin(waiter.job, StartOf(waiter, *std::move(placement), kNoJob));
  if (eviction) Commit(waiter.job, *std::move(eviction));
  return true;
}

}  // namespace muster::scheduler

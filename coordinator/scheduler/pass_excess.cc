// Pass: reclaiming a guarantee from other queues' jobs that hold, or have reserved, more of a node
// than their GPUs' share.
#include <algorithm>

#include "coordinator/scheduler/sharing/overuse.h"
#include "coordinator/scheduler/pass.h"
#include "coordinator/scheduler/sharing/shortlist.h"

namespace muster::scheduler {

bool Pass::MayReclaimExcess(const Waiter& waiter, const ClassSet& classes) const {
  const Shape& shape = *waiter.job.shape;
  return !state_.policy.queues.empty() && shape.wants_gpus() && shape.wants_host() &&
         waiter.quota.Guarantees(classes, shape.gpus);
}

bool Pass::OwesExcess(const Job& job, const Placement& placement, const Waiter& waiter) const {
  const Ticket& ticket = job.ticket;
  return (ticket.preemptible || ticket.by_plain_user) && ticket.queue != waiter.job.ticket.queue &&
         Overuses(state_.fleet, *job.shape, placement, *waiter.job.shape);
}

bool Pass::YieldsExcessNow(const RunningJob& job, const Waiter& waiter) {
  if (!OwesExcess(job, job.start.placement, waiter)) return false;
  WakeAt(ProtectedUntil(job));
  return ProtectedUntil(job) <= now_;
}

bool Pass::FindsExcessBesideFreeGpus(const Waiter& waiter, const Option& option) {
  Placer& placer = waiter.demand.placer;
  Shortlist emptiest(view_, placer, option);
  emptiest.AddEmptiest();
  return std::ranges::any_of(emptiest.nodes(), [&](NodeId node) {
    const Occupancy& occupancy = view_.occupancy(node);
    const Occupancy gpus_only = {view_.node(node).total, occupancy.takers};
    return placer.Capacity(view_, node, occupancy, option) <
               placer.Capacity(view_, node, gpus_only, option) &&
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
    if (MayReclaimExcess(waiter, reserved.classes) &&
        OwesExcess(*reserved.job, reserved.reservation.placement, waiter)) {
      owing.push_back(&reserved);
    }
  }
  if (owing.empty()) return false;
  const auto take_excess = [&](int change) {
    for (const Reserved* reserved : owing) {
      TakeOveruse(view_, *reserved->job->shape, reserved->reservation.placement, *waiter.job.shape,
                 change);
    }
  };
  take_excess(-1);
  Placer& placer = waiter.demand.placer;
  std::optional<Placement> placement = placer.Best(
      [&](const Option& option) -> std::optional<Placement> {
        if (BarTo(waiter, option) != Bar::kNone || !MayReclaimExcess(waiter, option.classes)) {
          return std::nullopt;
        }
        return placer.Place(view_, option);
      },
      [&](const Option& option) { return Bf16IsWanted(waiter, option); });
  std::optional<Preemption> preemption;
  if (!placement) preemption = FindEviction(waiter, kNoJob, nullptr);
  take_excess(1);
  if (!placement && !preemption) return false;
  if (placement) Begin(waiter.job, StartOf(waiter, *std::move(placement), kNoJob));
  if (preemption) Commit(waiter.job, *std::move(preemption));
  return true;
}

}  // namespace muster::scheduler

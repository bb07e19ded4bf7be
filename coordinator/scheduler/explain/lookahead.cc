#include "coordinator/scheduler/explain/lookahead.h"

#include "coordinator/scheduler/sharing/preemption/preemption.h"

namespace muster::scheduler {

Lookahead::Lookahead(const State& state, absl::Time now) : cycle_(state, now) {
  cycle_.KeepAsLastCycleLeft(state.running.reservations());
}

std::optional<Placement> Lookahead::Place(Job job) {
  Draft& draft = cycle_.draft;
  const Job& next = jobs_.emplace_back(std::move(job));
  Demand demand(draft.fleet, *next.shape);
  const Waiter waiter = {draft, next, demand};
  const RunningJob* own = draft.running.Find(next.info.sequence);
  if (own != nullptr) draft.Charge(*own, own->start.placement, -1);
  std::optional<Start> start = cycle_.backfill.FindStart(waiter);
  // They stay taken for others, since it is not known when they will be free.
  if (own != nullptr) draft.Charge(*own, own->start.placement, 1);
  if (start) {
    draft.Nominate(next, start->placement);
    return std::move(start->placement);
  }
  if (!TryPreempt(waiter, cycle_.demands, /*reserved=*/{})) return std::nullopt;
  return draft.decisions.preemptions.back().start.placement;
}

}  // namespace muster::scheduler

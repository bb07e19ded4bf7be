#include "coordinator/scheduler/cycle.h"

#include <algorithm>

#include "coordinator/scheduler/sharing/job_order.h"
#include "coordinator/scheduler/sharing/preemption/nominations.h"
#include "coordinator/scheduler/sharing/preemption/preemption.h"
#include "coordinator/scheduler/sharing/preemption/rules.h"
#include "coordinator/scheduler/sharing/spare_devices.h"

namespace muster::scheduler {
namespace {

// Returns whether the job has started, or has victims leaving for it.
bool StartOrMakeRoom(Cycle& cycle, const Waiter& waiter) {
  if (cycle.backfill.TryStart(waiter) ||
      TryPreempt(waiter, cycle.demands, cycle.backfill.reserved())) {
    return true;
  }
  const auto is_awaited = [&](ClassId id) { return cycle.demands.IsAwaited(id); };
  for (const Option& option : waiter.placer.options()) {
    if (std::ranges::all_of(option.classes, is_awaited) || !waiter.MayWaitFor(option)) continue;
    for (const ClassId id : option.classes) cycle.demands.MarkAwaited(id);
  }
  return cycle.backfill.Reserve(waiter);
}

bool IsAllHopeless(Cycle& cycle) {
  FleetView& view = cycle.draft.view;
  view.SeeAsAnyone();
  for (const Reserved& r : cycle.backfill.reserved()) view.Release(*r.job, r.placement);
  const bool is_hopeless = cycle.demands.MarkHopeless();
  for (const Reserved& r : cycle.backfill.reserved()) view.Take(*r.job, r.placement);
  return is_hopeless;
}

// What has started is in no index yet, so nothing else asks when it could stop or move.
void ReportStarts(Draft& draft) {
  const bool others_wait = draft.queue.size() > draft.started().size();
  const absl::Duration min_run = draft.policy.min_run;
  for (const RunningJob& job : draft.started()) {
    const JobInfo& info = job.info;
    const absl::Time unprotected = ProtectedUntil(job, draft.policy);
    if (info.MayBeVictim() && others_wait && !draft.policy.queues.empty()) {
      draft.WakeAt(draft.now + absl::Seconds(1));
    } else if (info.moves || (info.preemptible && others_wait)) {
      draft.WakeAt(unprotected + (info.StopsCheaply() ? min_run : absl::Seconds(1)));
    }
    if (job.shape->gpus < info.most_gpus) draft.WakeAt(unprotected + min_run);
    draft.WakeAt(job.start.deadline);
    draft.decisions.starts.push_back(job.start);
  }
}

}  // namespace

Decisions Cycle::Run(size_t depth) {
  if (draft.queue.shapes().size() <= depth) demands.AddAll();
  draft.StopOverdueJobs();
  const absl::flat_hash_set<int64_t> nominees = SettleNominations(draft);
  backfill.RecallEarlier(nominees);
  size_t blocked = 0;
  ServeInOrder(draft, demands, depth, [&](const Job& job, Demand& demand) {
    if (nominees.contains(job.info.sequence)) return TurnResult::kServed;
    const bool is_served = backfill.WhileYielding(
        {draft, job, demand}, [&](const Waiter& waiter) { return StartOrMakeRoom(*this, waiter); });
    if (is_served) return TurnResult::kServed;
    const bool is_check_due = ++blocked % (32 + demands.size() / 4) == 0;
    return is_check_due && IsAllHopeless(*this) ? TurnResult::kAllBlocked : TurnResult::kBlocked;
  });
  // A partial cycle does not know which devices no waiting job wants.
  if (!draft.decisions.is_partial) UseSpareDevices(draft, demands);
  ReportStarts(draft);
  backfill.Report();
  return std::move(draft.decisions);
}

void Cycle::KeepAsLastCycleLeft(const std::vector<BackfillReservation>& reservations) {
  for (const auto& [sequence, kept] : draft.running.nominations()) {
    draft.Nominate(kept.job, kept.start.placement);
  }
  for (const BackfillReservation& reservation : reservations) {
    if (const Job* job = draft.queue.Find(reservation.sequence)) backfill.Keep({reservation, job});
  }
}

Decisions Decide(const State& state, absl::Time now) { return Cycle(state, now).Run(); }

Decisions DecideQuickly(const State& state, absl::Time now) {
  constexpr size_t kDepth = 256;
  return Cycle(state, now).Run(kDepth);
}

}  // namespace muster::scheduler

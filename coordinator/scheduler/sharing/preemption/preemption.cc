#include "coordinator/scheduler/sharing/preemption/preemption.h"

#include <algorithm>

#include "coordinator/scheduler/sharing/preemption/overuse.h"
#include "coordinator/scheduler/sharing/preemption/rules.h"
#include "coordinator/scheduler/sharing/preemption/victim_search.h"

namespace muster::scheduler {
namespace {

// Whether `later`, of the same shape, can preempt no job that `earlier` could not.
bool IsNoStronger(const Job& later, const Job& earlier) {
  const JobInfo& a = later.info;
  const JobInfo& b = earlier.info;
  return a.priority <= b.priority && a.by_plain_user == b.by_plain_user &&
         a.preemptible == b.preemptible && a.lost >= b.lost && (b.resumes || !a.resumes) &&
         a.time_limit >= b.time_limit && b.fallback_after == absl::ZeroDuration() &&
         a.queue == b.queue && a.user == b.user &&
         AttainedService(later) >= AttainedService(earlier);
}

// In the first precision that allows one, the preemption that loses the least work. A later
// precision is taken only to spare every job that cannot resume. With `borrowed`, it looks only at
// that reservation's classes.
std::optional<Preemption> FindPreemption(const Waiter& waiter, Demands& demands,
                                         const Reserved* borrowed = nullptr) {
  const auto loss = [](const VictimSet& set) {
    return std::pair(set.cost.forfeited, set.cost.work);
  };
  std::optional<VictimSet> best;
  const Option* chosen = nullptr;
  for (const Option& option : waiter.placer.options()) {
    const bool is_worse = chosen != nullptr && (option.choice > chosen->choice || option.is_mix);
    if (is_worse && best->cost.forfeited == 0) break;
    int& budget = demands.SearchBudget(option);
    if (budget <= 0 || (borrowed != nullptr && option.classes != borrowed->classes) ||
        waiter.LimitOn(option) < Limit::kMaximum ||
        (option.is_mix && !waiter.placer.IsPossible(option))) {
      continue;
    }
    auto [found, looks] = SearchForVictims(waiter, option);
    if (!found || (is_worse && found->cost.forfeited > 0)) {
      budget -= looks;
    } else if (!best || loss(*found) < loss(*best) ||
               (loss(*found) == loss(*best) && chosen->wastes_bf16 &&
                demands.IsBf16Wanted(waiter.job, *chosen))) {
      best = std::move(found);
      chosen = &option;
    }
  }
  if (!best) return std::nullopt;
  const int64_t backfills = borrowed != nullptr ? borrowed->sequence : kNoJob;
  Preemption preemption = {waiter.StartOn(std::move(best->placement), backfills)};
  for (const auto& [job, cost, for_overuse] : best->victims) {
    if (waiter.draft.IsLeaving(*job)) continue;
    const PreemptionReason reason =
        for_overuse ? PreemptionReason::kReclaim : EligibilityOf(*job, waiter, *chosen).reason;
    preemption.victims.push_back({job->info.job_id, job->info.sequence, reason});
  }
  return preemption;
}

bool PreemptRunningJobs(const Waiter& waiter, Demands& demands,
                        std::span<const Reserved> reserved) {
  Draft& draft = waiter.draft;
  std::vector<const Job*>& failed = waiter.demand.failed_preemptors;
  const auto is_as_strong = [&](const Job* other) { return IsNoStronger(waiter.job, *other); };
  if (draft.running.BackfillsOf(waiter.info.sequence).empty() &&
      std::ranges::any_of(failed, is_as_strong)) {
    return false;
  }
  std::optional<Preemption> preemption = FindPreemption(waiter, demands);
  for (const Reserved& borrowed : reserved) {
    // A time limit is no promise here, since nobody knows when its victims will have left.
    if (preemption || !waiter.info.MayBorrowReserved()) break;
    draft.view.Release(*borrowed.job, borrowed.placement);
    preemption = FindPreemption(waiter, demands, &borrowed);
    draft.view.Take(*borrowed.job, borrowed.placement);
  }
  if (!preemption) {
    if (failed.size() < 8 && !waiter.is_yielding) failed.push_back(&waiter.job);
    return false;
  }
  draft.Preempt(waiter.job, *std::move(preemption));
  return true;
}

// Else a job could overuse a node by waiting, which it may not do by running.
bool ReclaimReservedOveruse(const Waiter& waiter, Demands& demands,
                            std::span<const Reserved> reserved) {
  Draft& draft = waiter.draft;
  absl::InlinedVector<const Reserved*, 2> owing;
  for (const Reserved& r : reserved) {
    if (MayReclaimOveruse(waiter, r.classes) && OwesOveruse(*r.job, r.placement, waiter))
      owing.push_back(&r);
  }
  if (owing.empty()) return false;
  for (const auto* r : owing)
    TakeOveruse(draft.view, *r->job->shape, r->placement, waiter.shape, -1);
  std::optional<Placement> placement = waiter.Best(demands, [&](const Option& o) {
    return MayReclaimOveruse(waiter, o.classes) ? waiter.placer.Place(draft.view, o) : std::nullopt;
  });
  std::optional<Preemption> preemption = placement ? std::nullopt : FindPreemption(waiter, demands);
  for (const auto* r : owing)
    TakeOveruse(draft.view, *r->job->shape, r->placement, waiter.shape, 1);
  if (!placement && !preemption) return false;
  if (placement) draft.Begin(waiter.job, waiter.StartOn(*std::move(placement)));
  if (preemption) draft.Preempt(waiter.job, *std::move(preemption));
  return true;
}

}  // namespace

bool TryPreempt(const Waiter& waiter, Demands& demands, std::span<const Reserved> reserved) {
  return PreemptRunningJobs(waiter, demands, reserved) ||
         ReclaimReservedOveruse(waiter, demands, reserved);
}

}  // namespace muster::scheduler

#include "coordinator/scheduler/sharing/preemption/rules.h"

#include <algorithm>

#include "coordinator/scheduler/sharing/preemption/overuse.h"

namespace muster::scheduler {

// What saving, loading and warming up again are taken to cost any victim.
constexpr double kRestartSeconds = 120;
// Fair shares drift with no event to mark it, so a turn that they deny is reviewed after this.
constexpr absl::Duration kShareReview = absl::Hours(1);

std::optional<PreemptionReason> ReasonToPreempt(const Running::Peers& peers, ClassId device_class,
                                                const Waiter& waiter, const Option& option,
                                                bool is_same_user) {
  using enum PreemptionReason;
  const Policy& policy = waiter.draft.policy;
  const int gpus = waiter.shape.gpus;
  const bool has_queues = !policy.queues.empty();
  const bool is_foreign = has_queues && peers.queue != waiter.info.queue;
  const QueueQuota& quota = is_foreign ? waiter.draft.QuotaOf(peers.queue) : waiter.quota;
  // A plain user's opt-out is only as good as the guarantee that an operator has put behind it.
  const bool is_backed = has_queues && peers.gpus > 0 && !quota.rules().is_unlisted;
  if (!peers.preemptible && (!peers.by_plain_user || is_backed)) return std::nullopt;
  if (is_foreign) {
    // No guarantee covers a CPU job, so it always borrows.
    if (peers.gpus > 0 && quota.Borrowed(device_class) == 0) return std::nullopt;
    if (gpus > 0 && waiter.quota.Guarantees(option.classes, gpus)) return kReclaim;
  }
  const Priority mine = waiter.quota.PriorityOf(waiter.info);
  const Priority theirs = quota.rules().PriorityOf(peers.priority, peers.by_plain_user);
  int lead = mine.shared - theirs.shared;
  if (!peers.preemptible && (waiter.info.by_plain_user || lead <= 0)) return std::nullopt;
  if (lead == 0 && is_same_user) lead = mine.own - theirs.own;
  if (lead > 0) return kPriority;
  const bool takes_turns = policy.turn < absl::InfiniteDuration();
  if (lead == 0 && takes_turns && peers.stops_cheaply && peers.gpus > 0 && gpus > 0) return kTurn;
  return std::nullopt;
}

Eligibility EligibilityOf(const RunningJob& job, const Waiter& waiter, const Option& option) {
  Draft& draft = waiter.draft;
  const JobInfo& mine = waiter.info;
  const JobInfo& theirs = job.info;
  if (!theirs.MayBeVictim() || job.classes.empty()) return {};
  // One that has turned out not to resume keeps what it was lent.
  if (theirs.resumes && job.start.backfills == mine.sequence &&
      job.started_at >= mine.waiting_since) {
    return {draft.now, PreemptionReason::kBackfill};
  }
  const auto* shared =
      std::ranges::find_if(job.classes, [&](auto c) { return option.Has(c.first); });
  const ClassId device_class = shared != job.classes.end() ? shared->first : job.classes[0].first;
  const std::optional<PreemptionReason> reason = ReasonToPreempt(
      Running::Peers::Of(job), device_class, waiter, option, mine.user == theirs.user);
  if (!reason) return {};
  const absl::Time unprotected = ProtectedUntil(job, draft.policy);
  if (reason != PreemptionReason::kTurn) return {unprotected, *reason};
  if (mine.user != theirs.user && draft.UsageOf(mine.user) > draft.UsageOf(theirs.user)) {
    draft.WakeAt(draft.now + kShareReview);
    return {};
  }
  const absl::Time turn_ends = job.started_at - theirs.ran + TurnFor(waiter) / job.shape->gpus;
  return {std::max(unprotected + draft.policy.min_run, turn_ends), *reason};
}

Cost CostOfPreempting(const RunningJob& job, const Draft& draft) {
  const absl::Time now = draft.now;
  if (draft.IsLeaving(job)) return {now};
  const double size = job.shape->ranks();
  const double unsaved = job.info.StopsCheaply() ? 0 : absl::ToDoubleSeconds(now - job.KeptUntil());
  const double ran = absl::ToDoubleSeconds(job.info.ran + (now - job.started_at));
  const double work = size * (kRestartSeconds + std::max(unsaved, 0.0));
  return {now, job.info.resumes ? 0 : work, work, 1 / std::max(size * ran, 1.0)};
}

bool MayReclaimOveruse(const Waiter& waiter, const ClassSet& classes) {
  return !waiter.draft.policy.queues.empty() && waiter.shape.wants_gpus() &&
         waiter.shape.wants_host() && waiter.quota.Guarantees(classes, waiter.shape.gpus);
}

bool OwesOveruse(const Job& job, const Placement& placement, const Waiter& waiter) {
  return job.info.MayBeVictim() && job.info.queue != waiter.info.queue &&
         Overuses(waiter.draft.fleet, *job.shape, placement, waiter.shape);
}

}  // namespace muster::scheduler

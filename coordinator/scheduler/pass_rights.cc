// Pass: which running jobs a waiting one may stop, from when, and at what price.
#include <algorithm>

#include "coordinator/scheduler/pass.h"

namespace muster::scheduler {
namespace {

// What saving, loading and warming up again are taken to cost any victim.
constexpr double kRestartSeconds = 120;
// Shares drift with no event to mark it, so a turn that they deny is looked at again after this.
constexpr absl::Duration kShareReview = absl::Hours(1);

}  // namespace

std::optional<PreemptionReason> Pass::GroundsAgainst(const Waiter& waiter, const Option& option,
                                            const Running::Peers& peers, ClassId device_class,
                                            bool is_same_user) {
  const Ticket& ticket = waiter.job.ticket;
  const int gpus = waiter.job.shape->gpus;
  const bool has_queues = !state_.policy.queues.empty();
  const bool is_foreign = has_queues && peers.queue != ticket.queue;
  const QueueQuota* quota = is_foreign ? &QuotaOf(peers.queue) : &waiter.quota;
  // A plain user's opt-out is only as good as the guarantee that an operator has put behind it.
  if (!peers.preemptible &&
      (!peers.by_plain_user || (has_queues && peers.gpus > 0 && !quota->rules().is_unlisted))) {
    return std::nullopt;
  }
  if (is_foreign) {
    // No guarantee covers a CPU job, so it always borrows.
    if (peers.gpus > 0 && quota->Borrowed(device_class) == 0) return std::nullopt;
    if (gpus > 0 && waiter.quota.Guarantees(option.classes, gpus)) return PreemptionReason::kReclaim;
  }
  const Priority mine = waiter.quota.PriorityOf(ticket);
  const Priority theirs = quota->rules().PriorityOf(peers.priority, peers.by_plain_user);
  int lead = mine.shared - theirs.shared;
  if (!peers.preemptible && (ticket.by_plain_user || lead <= 0)) return std::nullopt;
  if (lead == 0 && is_same_user) lead = mine.own - theirs.own;
  if (lead > 0) return PreemptionReason::kPriority;
  const bool takes_turns = state_.policy.turn < absl::InfiniteDuration();
  if (lead == 0 && takes_turns && peers.stops_cheaply && peers.gpus > 0 && gpus > 0)
    return PreemptionReason::kTurn;
  return std::nullopt;
}

absl::Duration Pass::TurnFor(const Waiter& waiter) const {
  return 2 * AttainedService(waiter.job) + waiter.job.shape->gpus * state_.policy.turn;
}

absl::Time Pass::ProtectedUntil(const RunningJob& job) const {
  return job.started_at + job.ticket.interruptions * state_.policy.min_run + 2 * job.ticket.lost;
}

Pass::Right Pass::RightOver(const Waiter& waiter, const Option& option, const RunningJob& job) {
  const Ticket& mine = waiter.job.ticket;
  const Ticket& theirs = job.ticket;
  if ((!theirs.preemptible && !theirs.by_plain_user) || job.classes.empty()) return {};
  // One that has turned out not to resume keeps what it was lent.
  if (theirs.resumes && job.start.backfills == mine.sequence &&
      job.started_at >= mine.waiting_since) {
    return {now_, PreemptionReason::kBackfill};
  }
  const auto* shared =
      std::ranges::find_first_of(job.classes, option.classes, {}, &ClassCounts::value_type::first);
  const ClassId device_class = shared != job.classes.end() ? shared->first : job.classes[0].first;
  const std::optional<PreemptionReason> reason = GroundsAgainst(waiter, option, Running::Peers::Of(job),
                                                        device_class, mine.user == theirs.user);
  if (!reason) return {};
  if (*reason != PreemptionReason::kTurn) return {ProtectedUntil(job), *reason};
  if (mine.user != theirs.user && UsageOf(mine.user) > UsageOf(theirs.user)) {
    WakeAt(now_ + kShareReview);
    return {};
  }
  const absl::Time turn_ends = job.started_at - theirs.ran + TurnFor(waiter) / job.shape->gpus;
  return {std::max(ProtectedUntil(job) + state_.policy.min_run, turn_ends), *reason};
}

Cost Pass::PriceOf(const RunningJob& job) const {
  if (IsLeaving(job)) return {now_};
  const double size = job.shape->ranks();
  const double unsaved =
      job.ticket.StopsCheaply() ? 0 : absl::ToDoubleSeconds(now_ - job.KeptUntil());
  const double ran = absl::ToDoubleSeconds(job.ticket.ran + (now_ - job.started_at));
  const double work = size * (kRestartSeconds + std::max(unsaved, 0.0));
  return {now_, job.ticket.resumes ? 0 : work, work, 1 / std::max(size * ran, 1.0)};
}

bool Pass::IsLeaving(const RunningJob& job) const {
  return job.leaving || (!stopped_.empty() && stopped_.contains(job.ticket.sequence));
}

// Each victim of another queue must still be a borrower when those before it have gone.
bool Pass::TakesOnlyBorrowed(const Waiter& waiter, const Option& option, const Occupants& victims) {
  std::vector<const RunningJob*> others;
  for (const Occupant& leaver : victims) {
    const RunningJob& job = *leaver.job;
    if (!IsLeaving(job) && !leaver.for_overuse && job.ticket.queue != waiter.job.ticket.queue &&
        RightOver(waiter, option, job).reason != PreemptionReason::kBackfill) {
      others.push_back(&job);
    }
  }
  std::ranges::stable_sort(others, {}, [](const RunningJob* job) { return job->shape->gpus; });
  bool all_borrow = true;
  for (const RunningJob* job : others) {
    all_borrow = all_borrow && RightOver(waiter, option, *job).from <= now_;
    MarkLeaving(*job, 1);
  }
  for (const RunningJob* job : others) MarkLeaving(*job, -1);
  return all_borrow;
}

}  // namespace muster::scheduler

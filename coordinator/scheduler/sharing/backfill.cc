#include "coordinator/scheduler/sharing/backfill.h"

#include <algorithm>
#include <ranges>

#include "coordinator/scheduler/placement/locality.h"
#include "coordinator/scheduler/sharing/job_order.h"
#include "coordinator/scheduler/sharing/preemption/rules.h"
#include "coordinator/scheduler/sharing/preemption/shortlist.h"

namespace muster::scheduler {
namespace {

// A time limit that a job's own user has set further off than this is as good as none.
constexpr absl::Duration kHorizon = absl::Hours(24);

bool HasOneUserNode(const Fleet& fleet, const Placement& placement) {
  const auto is_on_one = [&](const Share& s) { return fleet.nodes()[s.node].one_user_at_a_time; };
  return fleet.has_one_user_nodes() && std::ranges::any_of(placement.shares, is_on_one);
}

// Whom the job would have to give the reserved devices back to; nothing if it may not use them.
std::optional<int64_t> MayBackfill(const Waiter& waiter, const Reserved& reserved) {
  Draft& draft = waiter.draft;
  const absl::Time deadline = waiter.Deadline();
  if (reserved.start < absl::InfiniteFuture() && deadline <= reserved.start) return kNoJob;
  if (waiter.info.MayBorrowReserved()) return reserved.sequence;
  if (reserved.start == absl::InfiniteFuture() && deadline < reserved.start) {
    // A job with no limit is taken to go on for as long as it has run already.
    const absl::Duration limit = deadline - draft.now;
    const absl::Time from = reserved.endless_since + limit;
    if (limit <= draft.policy.min_run || from <= draft.now) return kNoJob;
    draft.WakeAt(from);
  }
  if (reserved.is_stalled && waiter.info.user != reserved.job->info.user) return kNoJob;
  return std::nullopt;
}

// Whether other users should no longer be kept waiting for the end of `job`, which is due at
// `ready`. One that started after a long wait is waited for as long again, so that the waiter
// outlasts all jobs that do end.
bool HasOverstayed(const Waiter& waiter, const RunningJob& job, absl::Time ready) {
  Draft& draft = waiter.draft;
  const absl::Duration patience = draft.policy.reserve_for;
  if (patience == absl::InfiniteDuration() || ready <= draft.now + kHorizon) return false;
  const absl::Duration queue_limit = draft.QuotaOf(job.info.queue).rules().time_limit;
  if (ready < absl::InfiniteFuture() && queue_limit < absl::InfiniteDuration()) return false;
  // Else a user could idle the cluster with one small job and one wide one.
  if (job.info.user == waiter.info.user) return true;
  const absl::Time since = waiter.info.waiting_since;
  return draft.IsDue(std::max(since, job.started_at) + std::max(patience, job.started_at - since));
}

// The devices that will be free soonest or, where nobody knows, that the fewest ranks are on. What
// comes free is kept, so the next cycle finds them again or finds better ones. Here the cost's
// `forfeited` counts the jobs that have overstayed.
std::optional<VictimSet> FindDevicesToReserve(const Waiter& waiter, const Option& option,
                                              bool several_users_wait) {
  Draft& draft = waiter.draft;
  const Running& running = draft.running;
  Shortlist shortlist(draft.view, waiter.placer, option);
  for (const int64_t sequence : running.BackfillsOf(waiter.info.sequence)) {
    shortlist.AddAll(*running.Find(sequence));
  }
  shortlist.AddEmptiest();
  for (const ClassId id : option.classes) {
    shortlist.Extend();
    for (const auto& [time, sequence] : running.Deadlines(id) | std::views::take(kJobsLookedAt)) {
      if (shortlist.Add(*running.Find(sequence))) break;
    }
    if (!shortlist.Pad()) continue;
    for (const NodeId node : draft.fleet.NodesWith(id)) {
      if (shortlist.Add(node)) break;
    }
  }
  const auto cost_of = [&](const RunningJob& job) -> Cost {
    const double ranks = job.shape->ranks();
    if (draft.IsLeaving(job)) return {.ready = draft.now, .regret = ranks};
    const absl::Time ready = std::min(job.start.deadline, EligibilityOf(job, waiter, option).from);
    if (ready <= draft.now) {
      return {.ready = draft.now, .work = job.info.resumes ? 0 : ranks, .regret = ranks};
    }
    const bool overstays = several_users_wait && HasOverstayed(waiter, job, ready);
    return {.ready = ready, .forfeited = overstays ? 1.0 : 0, .work = ranks};
  };
  return SelectVictims(draft.view, waiter.placer, option, shortlist.nodes(), [&](NodeId node) {
    Occupants occupants;
    const auto add = [&](const RunningJob* job) { occupants.push_back({job, cost_of(*job)}); };
    for (const int64_t sequence : running.On(node)) add(running.Find(sequence));
    std::ranges::for_each(draft.StartedOn(node), add);
    return occupants;
  });
}

}  // namespace

void Backfill::Keep(Reserved reserved) {
  draft_.view.Take(*reserved.job, reserved.placement);
  reserved_.push_back(std::move(reserved));
}

void Backfill::Unreserve(int64_t sequence) {
  const auto own = std::ranges::find(reserved_, sequence, &Reserved::sequence);
  if (own == reserved_.end()) return;
  draft_.view.Release(*own->job, own->placement);
  reserved_.erase(own);
}

std::optional<Start> Backfill::FindStart(const Waiter& waiter) {
  FleetView& view = draft_.view;
  view.SeeAs(waiter.info.user);
  auto placement = waiter.Best(demands_, [&](const Option& o) { return waiter.PlaceOnFree(o); });
  if (placement) {
    PreferWarmNodes(view, draft_.queue, waiter.placer, waiter.info, *placement);
    return waiter.StartOn(*std::move(placement));
  }
  for (const Reserved& reserved : reserved_) {
    // Unless the fleet itself has enough devices free, releasing the reservation cannot help.
    int free = 0;
    for (const ClassId id : reserved.classes) free += draft_.fleet.ByFreeDevices(id, false).sum();
    if (reserved.job->shape->wants_gpus() && free < waiter.shape.gpus) continue;
    const std::optional<int64_t> backfills = MayBackfill(waiter, reserved);
    if (!backfills) continue;
    view.Release(*reserved.job, reserved.placement);
    placement =
        waiter.Best(demands_, [&](const Option& o) { return waiter.placer.Place(view, o); });
    view.Take(*reserved.job, reserved.placement);
    if (placement) return waiter.StartOn(*std::move(placement), *backfills);
  }
  return std::nullopt;
}

bool Backfill::TryStart(const Waiter& waiter) {
  std::optional<Start> start = FindStart(waiter);
  if (!start) return false;
  draft_.Begin(waiter.job, *std::move(start));
  return true;
}

bool Backfill::Reserve(const Waiter& waiter) {
  const absl::Duration delay = draft_.policy.reserve_after;
  if (delay > absl::ZeroDuration() && !draft_.IsDue(waiter.info.waiting_since + delay))
    return false;
  if (TryReserve(waiter)) return false;
  std::vector<Reserved> yielding;
  for (const Reserved& other : reserved_) {
    if (YieldsTo(*other.job, waiter.job, other.placement)) yielding.push_back(other);
  }
  if (yielding.empty()) return false;
  const std::vector<bool> was_reserved = is_reserved_;
  for (const Reserved& other : yielding) {
    Unreserve(other.sequence);
    for (const ClassId id : other.classes) is_reserved_[id] = false;
  }
  if (Demand afresh(draft_.fleet, waiter.shape); TryStart({draft_, waiter.job, afresh})) {
    for (const Reserved& other : yielding) yielders_.push_back(other.job);
    return true;
  }
  if (TryReserve(waiter)) return false;
  is_reserved_ = was_reserved;
  for (Reserved& other : yielding) Keep(std::move(other));
  return false;
}

bool Backfill::TryReserve(const Waiter& waiter) {
  // Those that have yielded to it may have reserved other nodes of its class instead.
  const bool was_first = std::ranges::any_of(earlier_, [&](const Reserved& r) {
    return r.job == &waiter.job && HasOneUserNode(draft_.fleet, r.placement);
  });
  const auto is_taken = [&](ClassId id) { return is_reserved_[id] && !was_first; };
  std::optional<VictimSet> best;
  const Option* chosen = nullptr;
  for (const Option& option : waiter.placer.options()) {
    if (std::ranges::any_of(option.classes, is_taken) || !waiter.MayWaitFor(option)) continue;
    std::optional<VictimSet> found = FindDevicesToReserve(waiter, option, several_users_wait_);
    if (!found) demands_.SearchBudget(option) -= kNodesWeighed;
    if (found && (!best || found->cost < best->cost)) {
      best = std::move(found);
      chosen = &option;
    }
  }
  if (!best) return false;
  for (const ClassId id : chosen->classes) is_reserved_[id] = true;
  BackfillReservation reservation = {.job_id = waiter.info.job_id,
                                     .sequence = waiter.info.sequence,
                                     .placement = std::move(best->placement),
                                     .start = std::max(best->cost.ready, draft_.now),
                                     .is_stalled = best->cost.forfeited > 0};
  for (const Occupant& victim : best->victims) {
    if (victim.cost.ready < absl::InfiniteFuture()) continue;
    reservation.endless_since = std::min(reservation.endless_since, victim.job->started_at);
  }
  Keep({std::move(reservation), &waiter.job, chosen->classes});
  return true;
}

// A small job can keep a whole node's GPUs from use: by its cores or memory, or by being another
// user's. That costs it too little for the fair share to stop a stream of them, so at equal
// priority it yields to the reservation of a job that came first.
bool Backfill::YieldsTo(const Job& job, const Job& holder, const Placement& reserved) {
  const bool is_same_user = job.info.user == holder.info.user;
  const bool competes =
      (!job.shape->wants_gpus() && holder.shape->wants_gpus() && holder.shape->wants_host()) ||
      (!is_same_user && HasOneUserNode(draft_.fleet, reserved));
  if (!competes || Queue::PlaceOf(job) < Queue::PlaceOf(holder)) return false;
  const auto precedence = [&](const Job& of) {
    const Standing standing =
        StandingOf(draft_, demands_.Of(of.shape.get()), Queue::OwnerOf(of), {});
    const int own = is_same_user ? draft_.QuotaOf(of.info.queue).PriorityOf(of.info).own : 0;
    return std::tuple(standing.borrows, standing.minus_priority, -own);
  };
  return precedence(holder) <= precedence(job);
}

void Backfill::RecallEarlier(const absl::flat_hash_set<int64_t>& served) {
  const auto& owners = draft_.queue.by_owner();
  several_users_wait_ = std::ranges::any_of(
      owners, [&](const auto& entry) { return entry.first.user != owners.begin()->first.user; });
  for (const BackfillReservation& reservation : draft_.running.reservations()) {
    const Job* job = draft_.queue.Find(reservation.sequence);
    if (job == nullptr || served.contains(reservation.sequence)) continue;
    earlier_.push_back({reservation, job, ClassSetOf(draft_.fleet, reservation.placement)});
  }
}

bool Backfill::WhileYielding(Waiter waiter, absl::FunctionRef<bool(const Waiter&)> serve) {
  absl::InlinedVector<int64_t, 2> yielded_to;
  for (const Reserved& earlier : earlier_) {
    if (!YieldsTo(waiter.job, *earlier.job, earlier.placement)) continue;
    Keep(earlier);
    yielded_to.push_back(earlier.sequence);
  }
  waiter.is_yielding = !yielded_to.empty();
  const bool is_served = serve(waiter);
  if (waiter.is_yielding && !is_served) yielders_.push_back(&waiter.job);
  for (const int64_t sequence : yielded_to) Unreserve(sequence);
  std::erase_if(earlier_, [&](const Reserved& r) { return r.job == &waiter.job; });
  return is_served;
}

void Backfill::Report() {
  auto& reported = draft_.decisions.reservations;
  reported.assign(reserved_.begin(), reserved_.end());
  if (draft_.decisions.is_partial) {
    reported.insert(reported.end(), earlier_.begin(), earlier_.end());
    return;
  }
  // What a job yielded to may not have been reserved again, and then no event would start it.
  for (const Job* job : yielders_ | std::views::take(kNodesWeighed)) {
    const auto own = std::ranges::find(reserved_, job, &Reserved::job);
    if (own != reserved_.end()) draft_.view.Release(*job, own->placement);
    Demand afresh(draft_.fleet, *job->shape);
    draft_.view.SeeAs(job->info.user);
    const bool fits = Waiter{draft_, *job, afresh}.FitsIn(draft_.view);
    if (own != reserved_.end()) draft_.view.Take(*job, own->placement);
    if (fits) return draft_.WakeAt(draft_.now + absl::Seconds(1));
  }
}

}  // namespace muster::scheduler

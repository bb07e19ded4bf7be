// Pass: keeping devices for a blocked job as they come free.
#include <algorithm>
#include <ranges>

#include "coordinator/scheduler/pass.h"
#include "coordinator/scheduler/sharing/shortlist.h"

namespace muster::scheduler {
namespace {

// A time limit that a job's own user has set further off than this is as good as none.
constexpr absl::Duration kHorizon = absl::Hours(24);

bool HasOneUserNode(const Fleet& fleet, const Placement& placement) {
  return fleet.has_one_user_nodes() && std::ranges::any_of(placement.shares, [&](const Share& s) {
           return fleet.nodes()[s.node].one_user_at_a_time;
         });
}

}  // namespace

void Pass::Keep(Reserved reserved) {
  view_.Take(*reserved.job, reserved.reservation.placement);
  reserved_.push_back(std::move(reserved));
}

void Pass::RecallStanding() {
  for (const BackfillReservation& reservation : state_.running.reservations()) {
    const Job* job = state_.queue.Find(reservation.sequence);
    if (job == nullptr || served_.contains(reservation.sequence)) continue;
    ClassSet& classes = standing_.emplace_back(Reserved{job, reservation}).classes;
    for (const auto& [id, gpus] : ClassesOf(state_.fleet, reservation.placement))
      classes.push_back(id);
    std::ranges::sort(classes);
  }
}

// A small job can keep a whole node's GPUs from use: by its cores or memory, or by being another
// user's. That costs it too little for the fair share to stop a stream of them, so at equal
// priority it yields to the reservation of a job that came first.
bool Pass::YieldsTo(const Job& job, const Job& holder, const Placement& reserved) {
  const bool is_same_user = job.ticket.user == holder.ticket.user;
  const bool competes =
      (!job.shape->wants_gpus() && holder.shape->wants_gpus() && holder.shape->wants_host()) ||
      (!is_same_user && HasOneUserNode(state_.fleet, reserved));
  if (!competes || Queue::PlaceOf(job) < Queue::PlaceOf(holder)) return false;
  const auto standing = [&](const Job& of) {
    const Rank rank = RankOf(DemandOf(of.shape.get()), Queue::OwnerOf(of), {});
    const int own = is_same_user ? QuotaOf(of.ticket.queue).PriorityOf(of.ticket).own : 0;
    return std::tuple(rank.borrows, rank.minus_priority, -own);
  };
  return standing(holder) <= standing(job);
}

// The first blocked job of each class gets a reservation, so each job's turn comes.
bool Pass::Reserve(const Waiter& waiter) {
  const absl::Time from = waiter.job.ticket.waiting_since + state_.policy.reserve_after;
  if (state_.policy.reserve_after > absl::ZeroDuration() && from > now_) {
    WakeAt(from);
    return false;
  }
  if (TryReserve(waiter)) return false;
  std::vector<Reserved> yielding;
  for (const Reserved& other : reserved_) {
    if (YieldsTo(*other.job, waiter.job, other.reservation.placement)) yielding.push_back(other);
  }
  if (yielding.empty()) return false;
  const std::vector<bool> was_reserved = is_reserved_;
  for (const Reserved& other : yielding) {
    Unreserve(other.reservation.sequence);
    for (const ClassId id : other.classes) is_reserved_[id] = false;
  }
  Demand afresh(state_.fleet, *waiter.job.shape, 1);
  if (std::optional<Start> start = FindStart({waiter.job, afresh, waiter.quota})) {
    Begin(waiter.job, *std::move(start));
    for (const Reserved& other : yielding) yielders_.push_back(other.job);
    return true;
  }
  if (TryReserve(waiter)) return false;
  is_reserved_ = was_reserved;
  for (Reserved& other : yielding) Keep(std::move(other));
  return false;
}

bool Pass::TryReserve(const Waiter& waiter) {
  // Those that have yielded to it may have reserved other nodes of its class instead.
  const bool was_first = std::ranges::any_of(standing_, [&](const Reserved& r) {
    return r.job == &waiter.job && HasOneUserNode(state_.fleet, r.reservation.placement);
  });
  const auto is_taken = [&](ClassId id) { return is_reserved_[id] && !was_first; };
  std::optional<VictimSet> best;
  const Option* chosen = nullptr;
  for (const Option& option : waiter.demand.placer.options()) {
    if (std::ranges::any_of(option.classes, is_taken) || BarTo(waiter, option) != Bar::kNone ||
        !waiter.demand.placer.IsPossible(option)) {
      continue;
    }
    std::optional<VictimSet> selected = FindReservation(waiter, option);
    if (!selected) patience_[option.classes.front()] -= kNodesWeighed;
    if (selected && (!best || selected->cost < best->cost)) {
      best = std::move(selected);
      chosen = &option;
    }
  }
  if (!best) return false;
  for (const ClassId id : chosen->classes) is_reserved_[id] = true;
  absl::Time endless_since = absl::InfiniteFuture();
  for (const Occupant& leaver : best->victims) {
    if (leaver.cost.ready == absl::InfiniteFuture())
      endless_since = std::min(endless_since, leaver.job->started_at);
  }
  const Ticket& ticket = waiter.job.ticket;
  Keep({&waiter.job,
        {.job_id = ticket.job_id,
         .sequence = ticket.sequence,
         .placement = std::move(best->placement),
         .start = std::max(best->cost.ready, now_),
         .endless_since = endless_since,
         .is_stalled = best->cost.forfeited > 0},
        chosen->classes});
  return true;
}

// Whether other users should no longer be kept waiting for the end of `job`, which is due at
// `ready`. One that started after a long wait is waited for as long again, so that the waiter
// outlasts all jobs that do end.
bool Pass::HasOverstayed(const Waiter& waiter, const RunningJob& job, absl::Time ready) {
  const absl::Duration patience = state_.policy.reserve_for;
  if (!several_users_wait_ || patience == absl::InfiniteDuration() || ready <= now_ + kHorizon) {
    return false;
  }
  if (ready < absl::InfiniteFuture() &&
      QuotaOf(job.ticket.queue).rules().time_limit < absl::InfiniteDuration()) {
    return false;
  }
  // Else a user could idle the cluster with one small job and one wide one.
  if (job.ticket.user == waiter.job.ticket.user) return true;
  const absl::Time since = waiter.job.ticket.waiting_since;
  const absl::Time until =
      std::max(since, job.started_at) + std::max(patience, job.started_at - since);
  WakeAt(until);
  return until <= now_;
}

void Pass::ReportReservations() {
  std::vector<BackfillReservation>& reservations = decisions_.reservations;
  for (const Reserved& reserved : reserved_) reservations.push_back(reserved.reservation);
  if (decisions_.is_partial) {
    for (const Reserved& untried : standing_) reservations.push_back(untried.reservation);
  }
}

// What they yielded to may not have been reserved again, and then no event would start them.
void Pass::WakeForYielders() {
  if (decisions_.is_partial) return;
  for (const Job* job : yielders_ | std::views::take(kNodesWeighed)) {
    const auto own = std::ranges::find(reserved_, job, &Reserved::job);
    if (own != reserved_.end()) view_.Release(*job, own->reservation.placement);
    Demand afresh(state_.fleet, *job->shape, 1);
    const Waiter waiter = {*job, afresh, QuotaOf(job->ticket.queue)};
    view_.SeeAs(job->ticket.user);
    const bool fits = std::ranges::any_of(afresh.placer.options(), [&](const Option& option) {
      return BarTo(waiter, option) == Bar::kNone && afresh.placer.Place(view_, option);
    });
    if (own != reserved_.end()) view_.Take(*job, own->reservation.placement);
    if (fits) return WakeAt(now_ + absl::Seconds(1));
  }
}

// The devices that will be free soonest or, where nobody knows, that the fewest ranks are on. What
// comes free is kept, so the next cycle finds them again or finds better ones. Here the price's
// `forfeited` counts the jobs that have overstayed.
std::optional<VictimSet> Pass::FindReservation(const Waiter& waiter, const Option& option) {
  const Running& running = state_.running;
  Shortlist shortlist(view_, waiter.demand.placer, option);
  for (const int64_t sequence : running.BackfillsOf(waiter.job.ticket.sequence)) {
    shortlist.AddAll(*running.Find(sequence));
  }
  shortlist.AddEmptiest();
  for (const ClassId id : option.classes) {
    shortlist.Extend();
    for (const auto& [time, sequence] : running.Deadlines(id) | std::views::take(kJobsLookedAt)) {
      if (shortlist.Add(*running.Find(sequence))) break;
    }
    if (!shortlist.Pad()) continue;
    for (const NodeId node : state_.fleet.NodesWith(id)) {
      if (shortlist.Add(node)) break;
    }
  }
  const auto movable = [&](NodeId node) {
    Occupants occupants;
    const auto add = [&](const RunningJob& job) {
      const absl::Time ready =
          IsLeaving(job) ? now_ : std::min(job.start.deadline, RightOver(waiter, option, job).from);
      const double ranks = job.shape->ranks();
      const double forfeited = job.ticket.resumes || IsLeaving(job) ? 0 : ranks;
      const double overstays = HasOverstayed(waiter, job, ready) ? 1 : 0;
      occupants.push_back({&job, ready > now_
                                     ? Cost{.ready = ready, .forfeited = overstays, .work = ranks}
                                     : Cost{.ready = now_, .work = forfeited, .regret = ranks}});
    };
    for (const int64_t sequence : running.On(node)) add(*running.Find(sequence));
    if (const auto started = started_on_.find(node); started != started_on_.end()) {
      for (const RunningJob* job : started->second) add(*job);
    }
    return occupants;
  };
  return SelectVictims(view_, waiter.demand.placer, option, shortlist.nodes(), movable);
}

}  // namespace muster::scheduler

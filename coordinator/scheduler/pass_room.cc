// Pass: making room for a job that does not fit, now by eviction or later by a reservation.
#include <algorithm>
#include <ranges>

#include "coordinator/scheduler/pass.h"
#include "coordinator/scheduler/shortlist.h"

namespace muster::scheduler {
namespace {

// A search looks at no more than this many preemptible jobs, and four more for each rank.
constexpr int kJobsLookedAt = 1024;

auto BackfillsOf(const Running& running, int64_t sequence) {
  const auto& all = running.backfills();
  return std::ranges::subrange(all.lower_bound({sequence, kNoJob}),
                               all.lower_bound({sequence + 1, kNoJob})) |
         std::views::values;
}

// Whether `later`, of the same shape, has no right that `earlier` lacked.
bool HasNoMoreRights(const Job& later, const Job& earlier) {
  const Ticket& a = later.ticket;
  const Ticket& b = earlier.ticket;
  return a.priority <= b.priority && a.preemptible == b.preemptible && a.lost >= b.lost &&
         (b.resumes || !a.resumes) && a.time_limit >= b.time_limit &&
         b.fallback_after == absl::ZeroDuration() && a.queue == b.queue && a.user == b.user &&
         ServiceLevel(later) >= ServiceLevel(earlier);
}

std::pair<double, double> LossOf(const Clearing& clearing) {
  return {clearing.price.forfeited, clearing.price.work};
}

}  // namespace

bool Pass::Evict(const Waiter& waiter) {
  const Job& job = waiter.job;
  auto& failed = waiter.demand.failed_evictors;
  if (BackfillsOf(state_.running, job.ticket.sequence).empty() &&
      std::ranges::any_of(failed, [&](const Job* other) { return HasNoMoreRights(job, *other); })) {
    return false;
  }
  std::optional<Eviction> eviction = FindEviction(waiter, kNoJob, nullptr);
  for (const Reserved& reserved : reserved_) {
    // A limit is no promise here, since nobody knows when its victims will have left.
    if (eviction || !job.ticket.MayBorrowReserved()) break;
    view_.Release(*reserved.job->shape, reserved.reservation.placement);
    eviction = FindEviction(waiter, reserved.job->ticket.sequence, &reserved.pool);
    view_.Take(*reserved.job->shape, reserved.reservation.placement);
  }
  if (!eviction) {
    if (failed.size() < 8) failed.push_back(&job);
    return false;
  }
  Commit(job, *std::move(eviction));
  return true;
}

// In the first precision that allows one, the eviction that loses the least work. A later precision
// is taken only to spare every job that cannot resume.
std::optional<Eviction> Pass::FindEviction(const Waiter& waiter, int64_t backfills,
                                           const Pool* within) {
  std::optional<Clearing> best;
  const Option* chosen = nullptr;
  for (const Option& option : waiter.demand.seeker.options()) {
    const bool is_worse = chosen != nullptr && (option.choice > chosen->choice || option.is_mix);
    if (is_worse && best->price.forfeited == 0) break;
    int& patience = patience_[option.pool.front()];
    if (patience <= 0 || (within != nullptr && option.pool != *within) ||
        BarTo(waiter, option) < Bar::kMaximum ||
        (option.is_mix && !waiter.demand.seeker.IsPossible(option))) {
      continue;
    }
    looks_ = 16;
    std::optional<Clearing> clearing = ClearFor(waiter, option);
    if (!clearing || (is_worse && clearing->price.forfeited > 0)) {
      patience -= looks_;
    } else if (!best || LossOf(*clearing) < LossOf(*best) ||
               (LossOf(*clearing) == LossOf(*best) && chosen->wastes_bf16 &&
                Bf16IsWanted(waiter, *chosen))) {
      best = std::move(clearing);
      chosen = &option;
    }
  }
  if (!best) return std::nullopt;
  Eviction eviction = {StartOf(waiter, std::move(best->placement), backfills)};
  for (const auto& [job, price] : best->leavers) {
    if (IsLeaving(*job)) continue;
    eviction.victims.push_back(
        {job->ticket.job_id, job->ticket.sequence, RightOver(waiter, *chosen, *job).grounds});
  }
  return eviction;
}

// The jobs on the option's devices that are leaving or could be made to now, cheapest first.
Occupants Pass::FindVictims(const Waiter& waiter, const Option& option) {
  const Running& running = state_.running;
  const int ranks = waiter.job.shape->ranks();
  struct Source {
    Price price;  // Of its first job.
    const Running::Timeline* jobs;
    absl::Duration turn;  // The run time that a job must have had.
  };
  absl::InlinedVector<Source, 16> sources;
  const absl::Duration turn = TurnFor(waiter);
  for (const ClassId id : option.pool) {
    for (const auto& [peers, jobs] : running.Preemptible(id)) {
      ++looks_;
      const std::optional<Grounds> grounds = GroundsAgainst(waiter, option, peers, id);
      if (!grounds) continue;
      const absl::Duration least =
          *grounds == Grounds::kTurn ? turn / peers.gpus : -absl::InfiniteDuration();
      const auto& [order, first] = *jobs.begin();
      WakeAt(order + least);
      if (order + least <= now_) sources.push_back({PriceOf(*running.Find(first)), &jobs, least});
    }
  }
  std::ranges::stable_sort(sources, {}, &Source::price);

  Occupants victims;
  std::optional<Shortlist> shortlist;
  // Returns whether there are enough.
  const auto add = [&](const RunningJob& job) {
    if (!shortlist) shortlist.emplace(view_, waiter.demand.seeker, option).Extend();
    victims.push_back({&job, PriceOf(job)});
    return shortlist->Add(job);
  };
  for (const int64_t sequence : BackfillsOf(running, waiter.job.ticket.sequence)) {
    const RunningJob& job = *running.Find(sequence);
    if (RightOver(waiter, option, job).grounds == Grounds::kBackfill) add(job);
  }
  if (shortlist) shortlist->Extend();
  int looks_left = kJobsLookedAt + 4 * ranks;
  for (const Source& source : sources) {
    for (const auto& [order, sequence] : *source.jobs) {
      WakeAt(order + source.turn);
      // Those further on have run for less time still.
      if (order + source.turn > now_ || --looks_left < 0) break;
      ++looks_;
      const RunningJob& job = *running.Find(sequence);
      if (IsLeaving(job)) continue;
      const Right right = RightOver(waiter, option, job);
      WakeAt(right.from);
      if (right.from <= now_ && right.grounds != Grounds::kBackfill && add(job)) looks_left = 0;
    }
  }
  std::ranges::stable_sort(victims, {}, &Occupant::price);
  return victims;
}

std::optional<Clearing> Pass::ClearFor(const Waiter& waiter, const Option& option) {
  const Running& running = state_.running;
  const Occupants victims = FindVictims(waiter, option);
  if (victims.empty() && running.leaving().empty() && stopped_.empty()) return std::nullopt;
  const int gpus = waiter.job.shape->gpus;

  // A queue at its maximum must stop some of its own jobs, whatever is free.
  Occupants own;
  const auto mark = [&](const Occupant& victim, int change) {
    AccountOf(victim.job->ticket.queue).Add(victim.job->classes, {.leaving = change});
  };
  const auto is_over = [&] { return waiter.account.Excess(option.pool, gpus, true) > 0; };
  for (const Occupant& victim : victims) {
    if (!is_over()) break;
    if (victim.job->ticket.queue != waiter.job.ticket.queue ||
        std::ranges::count(own, victim.job, &Occupant::job) > 0) {
      continue;
    }
    mark(own.emplace_back(victim), 1);
  }
  const bool stays_over = is_over();
  for (const Occupant& victim : own) mark(victim, -1);
  if (stays_over) return std::nullopt;

  Shortlist shortlist(view_, waiter.demand.seeker, option);
  for (const Occupant& victim : victims) shortlist.AddAll(*victim.job);
  shortlist.Extend();
  for (const int64_t sequence : running.leaving() | std::views::take(kJobsLookedAt)) {
    ++looks_;
    if (shortlist.Add(*running.Find(sequence))) break;
  }
  shortlist.Extend();
  for (const Eviction& earlier : decisions_.evictions | std::views::reverse | std::views::take(8)) {
    for (const Victim& victim : earlier.victims) shortlist.Add(*running.Find(victim.sequence));
  }
  for (const int64_t sequence : decisions_.timed_out) {
    if (shortlist.Add(*running.Find(sequence))) break;
  }
  if (shortlist.nodes().empty()) return std::nullopt;
  shortlist.AddEmptiest();

  std::optional<absl::flat_hash_set<const RunningJob*>> only;
  bool only_resuming = false;
  const auto movable = [&](NodeId node) {
    Occupants occupants;
    for (const int64_t sequence : running.On(node)) {
      ++looks_;
      const RunningJob& job = *running.Find(sequence);
      if (IsLeaving(job) || std::ranges::count(own, &job, &Occupant::job) > 0) {
        occupants.push_back({&job, {now_}});
      } else if ((!only || only->contains(&job)) && (!only_resuming || job.ticket.resumes)) {
        const absl::Time from = RightOver(waiter, option, job).from;
        WakeAt(from);
        if (from <= now_) occupants.push_back({&job, PriceOf(job)});
      }
    }
    return occupants;
  };
  const auto find = [&] {
    const auto search = [&](bool spares_the_rest) {
      only_resuming = spares_the_rest;
      return FindClearing(view_, waiter.demand.seeker, option, shortlist.nodes(), movable);
    };
    std::optional<Clearing> found = search(/*spares_the_rest=*/false);
    // An uneven layout is chosen by the nodes' sizes, and not by price.
    if (!found || found->price.forfeited == 0 || !waiter.job.shape->uneven) return found;
    std::optional<Clearing> milder = search(/*spares_the_rest=*/true);
    return milder ? milder : found;
  };
  std::optional<Clearing> clearing = find();
  if (clearing && !TakesOnlyBorrowed(waiter, option, clearing->leavers)) {
    // Again, with only as many of each queue's jobs as it has borrowed for.
    only.emplace();
    Occupants marked;
    for (const Occupant& victim : victims) {
      if (RightOver(waiter, option, *victim.job).from > now_) continue;
      if (!only->insert(victim.job).second) continue;
      if (victim.job->ticket.queue != waiter.job.ticket.queue) mark(marked.emplace_back(victim), 1);
    }
    for (const Occupant& victim : marked) mark(victim, -1);
    clearing = find();
  }
  if (!clearing) return std::nullopt;
  for (const Occupant& victim : own) {
    clearing->price += victim.price;
    if (std::ranges::count(clearing->leavers, victim.job, &Occupant::job) == 0) {
      clearing->leavers.push_back(victim);
    }
  }
  return clearing;
}

void Pass::Commit(const Job& job, Eviction eviction) {
  for (const Victim& victim : eviction.victims) {
    const RunningJob& stopped = *state_.running.Find(victim.sequence);
    stopped_.insert(victim.sequence);
    AccountOf(stopped.ticket.queue).Add(stopped.classes, {.leaving = 1});
  }
  Take(job, eviction.start.placement, 1);
  claimed_.emplace_back(&job, eviction.start.placement);
  decisions_.evictions.push_back(std::move(eviction));
}

// The first blocked job of each class gets a reservation, so each job's turn comes.
void Pass::Reserve(const Waiter& waiter) {
  const Ticket& ticket = waiter.job.ticket;
  const absl::Time from = ticket.waiting_since + state_.policy.reserve_after;
  if (state_.policy.reserve_after > absl::ZeroDuration() && from > now_) return WakeAt(from);
  std::optional<Clearing> best;
  const Option* chosen = nullptr;
  for (const Option& option : waiter.demand.seeker.options()) {
    if (std::ranges::any_of(option.pool, [&](ClassId id) { return is_reserved_[id]; }) ||
        BarTo(waiter, option) != Bar::kNone || !waiter.demand.seeker.IsPossible(option)) {
      continue;
    }
    std::optional<Clearing> clearing = FindReservation(waiter, option);
    if (!clearing) patience_[option.pool.front()] -= kNodesWeighed;
    if (clearing && (!best || clearing->price < best->price)) {
      best = std::move(clearing);
      chosen = &option;
    }
  }
  if (!best) return;
  for (const ClassId id : chosen->pool) is_reserved_[id] = true;
  view_.Take(*waiter.job.shape, best->placement);
  reserved_.push_back({&waiter.job,
                       {ticket.job_id, ticket.sequence, std::move(best->placement),
                        std::max(best->price.ready, now_)},
                       chosen->pool});
}

// The devices that will be free soonest or, where nobody knows, that the fewest ranks are on. What
// comes free is kept, so the next pass finds them again or finds better ones.
std::optional<Clearing> Pass::FindReservation(const Waiter& waiter, const Option& option) {
  const Running& running = state_.running;
  Shortlist shortlist(view_, waiter.demand.seeker, option);
  for (const int64_t sequence : BackfillsOf(running, waiter.job.ticket.sequence)) {
    shortlist.AddAll(*running.Find(sequence));
  }
  shortlist.AddEmptiest();
  for (const ClassId id : option.pool) {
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
      occupants.push_back({&job, ready > now_
                                     ? Price{.ready = ready, .work = ranks}
                                     : Price{.ready = now_, .work = forfeited, .regret = ranks}});
    };
    for (const int64_t sequence : running.On(node)) add(*running.Find(sequence));
    if (const auto started = started_on_.find(node); started != started_on_.end()) {
      for (const RunningJob* job : started->second) add(*job);
    }
    return occupants;
  };
  return FindClearing(view_, waiter.demand.seeker, option, shortlist.nodes(), movable);
}

}  // namespace muster::scheduler

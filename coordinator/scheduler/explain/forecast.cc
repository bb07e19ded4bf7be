#include "coordinator/scheduler/explain/forecast.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/scheduler/owned_state.h"
#include "coordinator/scheduler/explain/hint.h"
#include "coordinator/scheduler/pass.h"

namespace muster::scheduler {
namespace {

// An estimate looks no further ahead than this many cycles, or shapes in all its cycles.
constexpr size_t kPassesAhead = 64;
constexpr size_t kShapesAhead = 256 * kPassesAhead;
// Beyond this, a glance does not look at every node for what holds up a CPU job.
constexpr size_t kNodesGlancedAt = 256;
constexpr char kEvictingReason[] =
    "devices are kept for it until the jobs on them have saved and stopped";

const Start* StartIn(const Decisions& decisions, int64_t sequence) {
  const auto start = std::ranges::find(decisions.starts, sequence, &Start::sequence);
  return start != decisions.starts.end() ? &*start : nullptr;
}

// Plays the policy forward on a copy, where jobs end at their limits and victims leave at once.
std::optional<absl::Time> EstimateStart(const State& state, Decisions decisions, int64_t sequence,
                                        absl::Time now) {
  if (decisions.wake_at == absl::InfiniteFuture() && decisions.preemptions.empty() &&
      decisions.timed_out.empty() && state.running.leaving().empty()) {
    return std::nullopt;
  }
  OwnedState world = {state.fleet, state.queue, state.running, state.policy};
  const size_t passes = std::min(kPassesAhead, kShapesAhead / state.queue.shapes().size() + 1);
  for (size_t i = 0; i < passes; ++i) {
    world.Apply(decisions, now);
    const absl::btree_set<int64_t> leaving = world.running.leaving();
    for (const int64_t leaver : leaving) {
      const RunningJob& job = *world.running.Find(leaver);
      if (job.start.deadline <= now) {
        world.End(leaver, now);
      } else {
        world.Requeue(leaver, now, job.ticket.saves);
      }
    }
    if (leaving.empty()) now = decisions.wake_at;
    if (now == absl::InfiniteFuture()) break;
    decisions = Decide(world.state(), now);
    if (StartIn(decisions, sequence) != nullptr) return now;
  }
  return std::nullopt;
}

int PlaceInLine(const State& state, const Job& job, const Decisions& decisions, absl::Time now) {
  Pass pass(state, now);
  const Pass::Demand& own = pass.DemandOf(job.shape.get());
  std::vector<bool> is_wanted(state.fleet.class_count());
  for (const Option& option : own.placer.options()) {
    for (const ClassId id : option.classes) is_wanted[id] = true;
  }
  absl::flat_hash_set<int64_t> starting;
  for (const Start& start : decisions.starts) starting.insert(start.sequence);
  const Pass::Rank rank = pass.RankOf(own, Queue::OwnerOf(job), Queue::PlaceOf(job));
  const QueueRules& rules = state.policy.RulesOf(job.ticket.queue);
  const int own_priority = rules.PriorityOf(job.ticket.priority, job.ticket.by_plain_user).own;
  int place = 1;
  for (const auto& [owner, lines] : state.queue.by_owner()) {
    const bool is_own = owner.user == job.ticket.user && owner.queue == job.ticket.queue;
    const int lead =
        is_own ? rules.PriorityOf(owner.priority, owner.by_plain_user).own - own_priority : 0;
    for (const auto& [kind, line] : lines) {
      Pass::Demand& demand = pass.DemandOf(kind.shape);
      const auto competes = [&](const Option& option) {
        return std::ranges::any_of(option.classes, [&](ClassId id) { return is_wanted[id]; }) &&
               demand.placer.IsPossible(option);
      };
      if (std::ranges::none_of(demand.placer.options(), competes)) continue;
      Pass::Rank other = pass.RankOf(demand, owner, *line.begin());
      for (const Queue::Place& other_place : line) {
        other.place = other_place;
        // Among one user's jobs, their own priorities count before their places.
        if (lead != 0) other.place.first = lead > 0 ? absl::InfinitePast() : absl::InfiniteFuture();
        if (other >= rank) break;
        place += starting.contains(other_place.second) ? 0 : 1;
      }
    }
  }
  return place;
}

// The job for which devices are kept that would otherwise take this one.
const Job* FindHolder(Pass& pass, const Pass::Waiter& waiter) {
  FleetView view = pass.view();
  Placer& placer = waiter.demand.placer;
  for (const auto& [job, placement] : pass.Holds()) {
    view.Release(*job, *placement);
    for (const Option& option : placer.options()) {
      if (pass.BarTo(waiter, option) == Pass::Bar::kNone && placer.Place(view, option)) return job;
    }
  }
  return nullptr;
}

std::pair<Wait, std::string> Diagnose(Pass& pass, const Pass::Waiter& waiter, absl::Time now) {
  const Ticket& ticket = waiter.job.ticket;
  pass.view().SeeAs(ticket.user);
  const int gpus = waiter.job.shape->gpus;
  Placer& placer = waiter.demand.placer;
  bool is_possible = false;
  bool is_allowed = false;
  std::optional<Pass::Bar> furthest;
  std::optional<Pass::Bar> of_free;  // What keeps it from devices that are free.
  for (const Option& option : placer.options()) {
    if (!placer.IsPossible(option)) continue;
    is_possible = true;
    if (!waiter.quota.EverAllows(option.classes, gpus, ticket.preemptible)) continue;
    is_allowed = true;
    const Pass::Bar bar = pass.BarTo(waiter, option);
    furthest = std::max(furthest, std::optional(bar));
    if (!of_free && placer.Place(pass.view(), option)) of_free = bar;
  }
  const std::string queue = "queue " + ticket.queue;
  if (!is_possible) return {Wait::kHardware, "no known nodes could run it"};
  if (!is_allowed) {
    return {Wait::kRules,
            absl::StrCat(queue, " does not allow ", Count(gpus, "GPU"), " of a model that suits it",
                         ticket.preemptible ? "" : " to a job that is not preemptible")};
  }
  switch (of_free.value_or(*furthest)) {
    case Pass::Bar::kOptOut:
      return {Wait::kOptOut, "it is not preemptible, and such jobs fill the guarantee of " + queue};
    case Pass::Bar::kMaximum:
      return {Wait::kQuota, absl::StrCat(queue, " holds ", Count(waiter.quota.total().all, "GPU"),
                                         ", and ", gpus, " more would pass a maximum")};
    case Pass::Bar::kUserMaximum:
      return {
          Wait::kQuota,
          absl::StrCat(ticket.user, " holds ", Count(waiter.quota.HeldBy(ticket.user).all, "GPU"),
                       " in ", queue, ", and ", gpus, " more would pass its maximum of ",
                       waiter.quota.rules().max_per_user, " for one user")};
    case Pass::Bar::kFallback: {
      const absl::Duration left = ticket.waiting_since + ticket.fallback_after - now;
      return {Wait::kFirstChoice,
              absl::StrCat("it waits for ", Name(waiter.job.shape->precisions.front()),
                           left < absl::InfiniteDuration()
                               ? ", and falls back in " + FormatElapsed(left)
                               : ", and never falls back")};
    }
    case Pass::Bar::kNone:
      break;
  }
  const Job* holder = FindHolder(pass, waiter);
  if (holder != nullptr && holder->ticket.sequence != ticket.sequence) {
    return {Wait::kHeld, "the free devices that suit it are kept for job " + holder->ticket.job_id};
  }
  return {Wait::kBusy, "too few devices that suit it are free"};
}

void NameBlockers(Pass& pass, const State& state, const Pass::Waiter& waiter, Forecast& forecast) {
  if (forecast.wait != Wait::kBusy) return;
  Placer& placer = waiter.demand.placer;
  for (const Option& option : placer.options()) {
    if (pass.BarTo(waiter, option) != Pass::Bar::kNone || !placer.IsPossible(option)) continue;
    forecast.blockers = FindBlockers(state, waiter.job, placer, option);
    if (!forecast.blockers) continue;
    forecast.reason = forecast.blockers->reason;
    return;
  }
}

std::string MildestChange(Pass& pass, const State& state, const Job& job,
                          const Decisions& decisions, absl::Time now) {
  pass.Unreserve(job.ticket.sequence);
  const auto place = [&](const Job& changed) -> std::optional<Placement> {
    Pass::Demand demand(state.fleet, *changed.shape, 1);
    std::optional<Start> start =
        pass.FindStart({changed, demand, pass.QuotaOf(job.ticket.queue)});
    return start ? std::optional(std::move(start->placement)) : std::nullopt;
  };
  std::vector<std::pair<std::string, Job>> changes;
  changes.emplace_back("`fallback_after: 0s`", job).second.ticket.fallback_after = {};
  for (const BackfillReservation& reservation : decisions.reservations) {
    const absl::Duration gap = absl::Floor(reservation.start - now, absl::Minutes(1));
    if (gap < absl::Minutes(1) || gap == absl::InfiniteDuration()) continue;
    const int64_t minutes = absl::ToInt64Minutes(gap + job.ticket.ran);
    changes.emplace_back(absl::StrCat("`time_limit: ", minutes, "m`"), job)
        .second.ticket.time_limit = absl::Minutes(minutes);
  }
  changes.emplace_back("`preemptible: true`", job).second.ticket.preemptible = true;
  if (!job.ticket.resumes) {
    changes.emplace_back("`checkpoint_dir` or `resume_command`, if the script can resume,", job)
        .second.ticket.resumes = true;
  }
  if (const int64_t minutes = absl::ToInt64Minutes(state.policy.min_run); minutes > 0) {
    changes.emplace_back(absl::StrCat("`time_limit: ", minutes, "m`"), job)
        .second.ticket.time_limit = absl::Minutes(minutes);
  }
  for (const auto& [description, changed] : changes) {
    if (place(changed)) return description + " would start it now";
  }
  return Hint(pass.view(), *job.shape, [&](const Shape& shape) {
    return place({std::make_shared<const Shape>(shape), job.ticket});
  });
}

}  // namespace

std::string_view Name(Wait wait) {
  constexpr std::string_view kNames[] = {"none",  "evicting",     "hardware", "rules", "opt_out",
                                         "quota", "first_choice", "held",     "busy"};
  static_assert(std::size(kNames) == static_cast<size_t>(Wait::kBusy) + 1);
  return kNames[static_cast<int>(wait)];
}

bool RulesAllow(const Fleet& fleet, const Policy& policy, const Shape& shape,
                const Ticket& ticket) {
  const QueueQuota quota(fleet, policy, ticket.queue, std::span<const Held>());
  Placer placer(fleet, shape);
  return std::ranges::any_of(placer.options(), [&](const Option& option) {
    return quota.EverAllows(option.classes, shape.gpus, ticket.preemptible) &&
           placer.IsPossible(option);
  });
}

QuickForecaster::QuickForecaster(const State& state, const std::vector<BackfillReservation>& reservations, absl::Time now)
    : state_(state), now_(now), pass_(std::make_unique<Pass>(state, now)) {
  pass_->Recall(reservations);
}

QuickForecaster::~QuickForecaster() = default;

Forecast QuickForecaster::At(int64_t sequence) {
  if (state_.running.nominations().contains(sequence)) return {Wait::kEvicting, kEvictingReason};
  const Job& job = *state_.queue.Find(sequence);
  const Pass::Waiter waiter = {job, pass_->DemandOf(job.shape.get()),
                               pass_->QuotaOf(job.ticket.queue)};
  Forecast forecast;
  std::tie(forecast.wait, forecast.reason) = Diagnose(*pass_, waiter, now_);
  if (job.shape->wants_gpus() || state_.fleet.nodes().size() <= kNodesGlancedAt) {
    NameBlockers(*pass_, state_, waiter, forecast);
  }
  return forecast;
}

Forecast ForecastFor(const State& state, int64_t sequence, absl::Time now) {
  const Job& job = *state.queue.Find(sequence);
  Pass pass(state, now);
  const Decisions decisions = pass.Run();
  if (const Start* start = StartIn(decisions, sequence)) {
    return {.placement = start->placement, .place = 1, .start = now};
  }
  Forecast forecast = {.user = job.ticket.user};
  for (const auto& [holder, placement] : pass.Holds()) {
    if (holder->ticket.sequence == sequence) forecast.placement = *placement;
  }
  if (forecast.placement &&
      std::ranges::count(decisions.reservations, sequence, &BackfillReservation::sequence) == 0) {
    forecast.wait = Wait::kEvicting;
    forecast.reason = kEvictingReason;
    forecast.place = 1;
    forecast.start = now;
    for (const Preemption& preemption : decisions.preemptions) {
      if (preemption.start.sequence == sequence) forecast.victims = preemption.victims;
    }
    return forecast;
  }
  Pass::Demand demand(state.fleet, *job.shape, 1);
  const Pass::Waiter waiter = {job, demand, pass.QuotaOf(job.ticket.queue)};
  std::tie(forecast.wait, forecast.reason) = Diagnose(pass, waiter, now);
  NameBlockers(pass, state, waiter, forecast);
  forecast.hint = MildestChange(pass, state, job, decisions, now);
  if (forecast.wait == Wait::kHardware || forecast.wait == Wait::kRules) return forecast;
  forecast.place = PlaceInLine(state, job, decisions, now);
  forecast.start = EstimateStart(state, decisions, sequence, now);
  return forecast;
}

Forecast Preview(const State& state, const Shape& shape, const Ticket& ticket, absl::Time now) {
  Queue queue = state.queue;
  queue.Add(shape, ticket);
  return ForecastFor({state.fleet, queue, state.running, state.policy}, ticket.sequence, now);
}

}  // namespace muster::scheduler

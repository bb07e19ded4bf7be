#include "coordinator/scheduler/explain/forecast.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/scheduler/cycle.h"
#include "coordinator/scheduler/explain/hint.h"
#include "coordinator/scheduler/owned_state.h"
#include "coordinator/scheduler/sharing/job_order.h"

namespace muster::scheduler {
namespace {

// An estimate looks no further ahead than this many cycles, or shapes in all its cycles.
constexpr size_t kCyclesAhead = 64;
constexpr size_t kShapesAhead = 256 * kCyclesAhead;
// Beyond this, a quick forecast does not look at every node for what holds up a CPU job.
constexpr size_t kNodesForQuickForecast = 256;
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
  const size_t cycles = std::min(kCyclesAhead, kShapesAhead / state.queue.shapes().size() + 1);
  for (size_t i = 0; i < cycles; ++i) {
    world.Apply(decisions, now);
    const absl::btree_set<int64_t> leaving = world.running.leaving();
    for (const int64_t leaver : leaving) {
      const RunningJob& job = *world.running.Find(leaver);
      if (job.start.deadline <= now) {
        world.End(leaver, now);
      } else {
        world.Requeue(leaver, now, job.info.saves);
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
  Draft draft(state, now);
  Demands demands(draft);
  const Demand& own = demands.Of(job.shape.get());
  std::vector<bool> is_wanted(state.fleet.class_count());
  for (const Option& option : own.placer.options()) {
    for (const ClassId id : option.classes) is_wanted[id] = true;
  }
  absl::flat_hash_set<int64_t> starting;
  for (const Start& start : decisions.starts) starting.insert(start.sequence);
  const Standing standing = StandingOf(draft, own, Queue::OwnerOf(job), Queue::PlaceOf(job));
  const QueueRules& rules = state.policy.RulesOf(job.info.queue);
  const int own_priority = rules.PriorityOf(job.info.priority, job.info.by_plain_user).own;
  int place = 1;
  for (const auto& [owner, lines] : state.queue.by_owner()) {
    const bool is_own = owner.user == job.info.user && owner.queue == job.info.queue;
    const int lead =
        is_own ? rules.PriorityOf(owner.priority, owner.by_plain_user).own - own_priority : 0;
    for (const auto& [kind, line] : lines) {
      Demand& demand = demands.Of(kind.shape);
      const auto competes = [&](const Option& option) {
        return std::ranges::any_of(option.classes, [&](ClassId id) { return is_wanted[id]; }) &&
               demand.placer.IsPossible(option);
      };
      if (!demand.placer.AnyOption(competes)) continue;
      Standing other = StandingOf(draft, demand, owner, *line.begin());
      for (const Queue::Place& other_place : line) {
        other.place = other_place;
        // Among one user's jobs, their own priorities count before their places.
        if (lead != 0) other.place.first = lead > 0 ? absl::InfinitePast() : absl::InfiniteFuture();
        if (other >= standing) break;
        place += starting.contains(other_place.second) ? 0 : 1;
      }
    }
  }
  return place;
}

// The nominations and the reservations, each with its job.
std::vector<std::pair<const Job*, const Placement*>> KeptDevices(const Cycle& cycle) {
  std::vector<std::pair<const Job*, const Placement*>> kept;
  for (const auto& [job, placement] : cycle.draft.nominated()) kept.emplace_back(job, &placement);
  for (const Reserved& r : cycle.backfill.reserved()) kept.emplace_back(r.job, &r.placement);
  return kept;
}

// The job for which devices are kept that would otherwise take this one.
const Job* FindHolder(const Cycle& cycle, const Waiter& waiter) {
  FleetView view = cycle.draft.view;
  for (const auto& [job, placement] : KeptDevices(cycle)) {
    view.Release(*job, *placement);
    if (waiter.FitsIn(view)) return job;
  }
  return nullptr;
}

std::pair<Wait, std::string> Diagnose(const Cycle& cycle, const Waiter& waiter) {
  const JobInfo& info = waiter.info;
  waiter.draft.view.SeeAs(info.user);
  const int gpus = waiter.shape.gpus;
  Placer& placer = waiter.placer;
  bool is_possible = false;
  bool is_allowed = false;
  std::optional<Limit> furthest;
  std::optional<Limit> of_free;  // What keeps it from devices that are free.
  for (const Option& option : placer.options()) {
    if (!placer.IsPossible(option)) continue;
    is_possible = true;
    if (!waiter.quota.EverAllows(option.classes, gpus, info.preemptible)) continue;
    is_allowed = true;
    const Limit limit = waiter.LimitOn(option);
    furthest = std::max(furthest, std::optional(limit));
    if (!of_free && placer.Place(waiter.draft.view, option)) of_free = limit;
  }
  const std::string queue = "queue " + info.queue;
  if (!is_possible) return {Wait::kHardware, "no known nodes could run it"};
  if (!is_allowed) {
    return {Wait::kRules,
            absl::StrCat(queue, " does not allow ", Count(gpus, "GPU"), " of a model that suits it",
                         info.preemptible ? "" : " to a job that is not preemptible")};
  }
  switch (of_free.value_or(*furthest)) {
    case Limit::kOptOut:
      return {Wait::kOptOut, "it is not preemptible, and such jobs fill the guarantee of " + queue};
    case Limit::kMaximum:
      return {Wait::kQuota, absl::StrCat(queue, " holds ", Count(waiter.quota.total().all, "GPU"),
                                         ", and ", gpus, " more would pass a maximum")};
    case Limit::kUserMaximum:
      return {Wait::kQuota,
              absl::StrCat(info.user, " holds ", Count(waiter.quota.HeldBy(info.user).all, "GPU"),
                           " in ", queue, ", and ", gpus, " more would pass its maximum of ",
                           waiter.quota.rules().max_per_user, " for one user")};
    case Limit::kFallback: {
      const absl::Duration left = info.waiting_since + info.fallback_after - waiter.draft.now;
      return {Wait::kFirstChoice,
              absl::StrCat("it waits for ", Name(waiter.shape.precisions.front()),
                           left < absl::InfiniteDuration()
                               ? ", and falls back in " + FormatElapsed(left)
                               : ", and never falls back")};
    }
    case Limit::kNone:
      break;
  }
  const Job* holder = FindHolder(cycle, waiter);
  if (holder != nullptr && holder->info.sequence != info.sequence) {
    return {Wait::kHeld, "the free devices that suit it are kept for job " + holder->info.job_id};
  }
  return {Wait::kBusy, "too few devices that suit it are free"};
}

void NameBlockers(const Waiter& waiter, Forecast& forecast) {
  if (forecast.wait != Wait::kBusy) return;
  for (const Option& option : waiter.placer.options()) {
    if (!waiter.MayWaitFor(option)) continue;
    forecast.blockers = FindBlockers(waiter.draft, waiter.job, waiter.placer, option);
    if (!forecast.blockers) continue;
    forecast.reason = forecast.blockers->reason;
    return;
  }
}

std::string MildestChange(Cycle& cycle, const Job& job, const Decisions& decisions) {
  Draft& draft = cycle.draft;
  cycle.backfill.Unreserve(job.info.sequence);
  const auto place = [&](const Job& changed) -> std::optional<Placement> {
    Demand demand(draft.fleet, *changed.shape);
    std::optional<Start> start = cycle.backfill.FindStart({draft, changed, demand});
    return start ? std::optional(std::move(start->placement)) : std::nullopt;
  };
  std::vector<std::pair<std::string, Job>> changes;
  const auto add_time_limit = [&](absl::Duration limit) {
    const int64_t minutes = absl::ToInt64Minutes(limit);
    changes.emplace_back(absl::StrCat("`time_limit: ", minutes, "m`"), job).second.info.time_limit =
        absl::Minutes(minutes);
  };
  changes.emplace_back("`fallback_after: 0s`", job).second.info.fallback_after = {};
  for (const BackfillReservation& reservation : decisions.reservations) {
    const absl::Duration gap = absl::Floor(reservation.start - draft.now, absl::Minutes(1));
    if (gap < absl::Minutes(1) || gap == absl::InfiniteDuration()) continue;
    add_time_limit(gap + job.info.ran);
  }
  changes.emplace_back("`preemptible: true`", job).second.info.preemptible = true;
  if (!job.info.resumes) {
    changes.emplace_back("`checkpoint_dir` or `resume_command`, if the script can resume,", job)
        .second.info.resumes = true;
  }
  if (draft.policy.min_run >= absl::Minutes(1)) add_time_limit(draft.policy.min_run);
  for (const auto& [description, changed] : changes) {
    if (place(changed)) return description + " would start it now";
  }
  return Hint(draft.view, *job.shape, [&](const Shape& shape) {
    return place({std::make_shared<const Shape>(shape), job.info});
  });
}

}  // namespace

bool RulesAllow(const Fleet& fleet, const Policy& policy, const Shape& shape, const JobInfo& info) {
  const QueueQuota quota(fleet, policy, info.queue);
  Placer placer(fleet, shape);
  return placer.AnyOption([&](const Option& option) {
    return quota.EverAllows(option.classes, shape.gpus, info.preemptible) &&
           placer.IsPossible(option);
  });
}

QuickForecaster::QuickForecaster(const State& state,
                                 const std::vector<BackfillReservation>& reservations,
                                 absl::Time now)
    : cycle_(std::make_unique<Cycle>(state, now)) {
  cycle_->KeepAsLastCycleLeft(reservations);
}

QuickForecaster::~QuickForecaster() = default;

Forecast QuickForecaster::At(int64_t sequence) {
  Draft& draft = cycle_->draft;
  if (draft.running.nominations().contains(sequence)) return {Wait::kEvicting, kEvictingReason};
  const Job& job = *draft.queue.Find(sequence);
  const Waiter waiter = {draft, job, cycle_->demands.Of(job.shape.get())};
  Forecast forecast;
  std::tie(forecast.wait, forecast.reason) = Diagnose(*cycle_, waiter);
  if (job.shape->wants_gpus() || draft.fleet.nodes().size() <= kNodesForQuickForecast)
    NameBlockers(waiter, forecast);
  return forecast;
}

Forecast ForecastFor(const State& state, int64_t sequence, absl::Time now) {
  const Job& job = *state.queue.Find(sequence);
  Cycle cycle(state, now);
  const Decisions decisions = cycle.Run();
  if (const Start* start = StartIn(decisions, sequence)) {
    return {.placement = start->placement, .place = 1, .start = now};
  }
  Forecast forecast = {.user = job.info.user};
  for (const auto& [holder, placement] : KeptDevices(cycle)) {
    if (holder->info.sequence == sequence) forecast.placement = *placement;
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
  Demand demand(state.fleet, *job.shape);
  const Waiter waiter = {cycle.draft, job, demand};
  std::tie(forecast.wait, forecast.reason) = Diagnose(cycle, waiter);
  NameBlockers(waiter, forecast);
  forecast.hint = MildestChange(cycle, job, decisions);
  if (forecast.wait == Wait::kHardware || forecast.wait == Wait::kRules) return forecast;
  forecast.place = PlaceInLine(state, job, decisions, now);
  forecast.start = EstimateStart(state, decisions, sequence, now);
  return forecast;
}

Forecast Preview(const State& state, const Shape& shape, const JobInfo& info, absl::Time now) {
  Queue queue = state.queue;
  queue.Add(shape, info);
  return ForecastFor({state.fleet, queue, state.running, state.policy}, info.sequence, now);
}

}  // namespace muster::scheduler

// Pass: time limits, claims and starts.
#include "coordinator/scheduler/pass.h"

#include <algorithm>

namespace muster::scheduler {
namespace {

// Bounds a pass on a huge cluster: for each class, this many looks at running jobs may be in vain.
constexpr int kPatience = 4000;
// Cards in hand count as this much use, or one pass would give everything to one user.
constexpr double kSecondsAhead = 3600;

}  // namespace

Pass::Pass(const State& state, absl::Time now)
    : state_(state),
      now_(now),
      view_(FleetView::AsItIs(state.fleet)),
      is_awaited_(state.fleet.class_count()),
      is_reserved_(state.fleet.class_count()),
      patience_(state.fleet.class_count(), kPatience) {
  for (const auto& [shape, lines] : state.queue.lines()) {
    Demand& demand = demands_.emplace_back(state.fleet, shape, lines.jobs);
    demand_of_[lines.shape.get()] = &demand;
    if (shape.wants_gpus() && !shape.precisions.empty() &&
        shape.precisions[0] == Precision::kBf16) {
      bf16_demands_.push_back(&demand);
    }
  }
}

Decisions Pass::Run() {
  StopOverdueJobs();
  SettleClaims();
  ServeLines();
  WidenStarts();
  GrowJobs();
  MoveJobs();
  // What started is in no index yet, so nothing above has asked when it could stop or move.
  const bool others_wait = state_.queue.size() > started_.size();
  for (const RunningJob& job : started_) {
    if (job.ticket.preemptible && others_wait && !state_.policy.queues.empty()) {
      WakeAt(now_ + absl::Seconds(1));
    } else if (job.ticket.moves || (job.ticket.preemptible && others_wait)) {
      WakeAt(ProtectedUntil(job) +
             (job.ticket.StopsCheaply() ? state_.policy.min_run : absl::Seconds(1)));
    }
    if (job.shape->gpus < job.ticket.most_gpus) WakeAt(ProtectedUntil(job) + state_.policy.min_run);
    WakeAt(job.start.deadline);
    decisions_.starts.push_back(job.start);
  }
  for (const Reserved& reserved : reserved_)
    decisions_.reservations.push_back(reserved.reservation);
  return std::move(decisions_);
}

void Pass::Recall(const std::vector<Reservation>& reservations) {
  for (const auto& [sequence, claim] : state_.running.claims()) {
    Take(claim.job, claim.start.placement, 1);
    claimed_.emplace_back(&claim.job, claim.start.placement);
  }
  for (const Reservation& reservation : reservations) {
    const Job* job = state_.queue.Find(reservation.sequence);
    if (job == nullptr) continue;
    view_.Take(*job->shape, reservation.placement);
    reserved_.push_back({job, reservation});
  }
}

void Pass::StopOverdueJobs() {
  for (ClassId id = 0; id < state_.fleet.class_count(); ++id) {
    for (const auto& [deadline, sequence] : state_.running.Deadlines(id)) {
      WakeAt(deadline);
      if (deadline > now_) break;
      if (!stopped_.insert(sequence).second) continue;
      const RunningJob& job = *state_.running.Find(sequence);
      AccountOf(job.ticket.queue).Add(job.classes, {.leaving = 1});
      decisions_.timed_out.push_back(sequence);
    }
  }
}

void Pass::SettleClaims() {
  const auto& claims = state_.running.claims();
  for (const auto& [sequence, claim] : claims) Take(claim.job, claim.start.placement, 1);
  for (const auto& [sequence, claim] : claims) {
    const Placement& placement = claim.start.placement;
    Take(claim.job, placement, -1);
    // A job that moves is not in the queue until it has saved.
    const Job* waiting = state_.queue.Find(sequence);
    const Job& job = waiting != nullptr ? *waiting : claim.job;
    Account& account = AccountOf(job.ticket.queue);
    Pool pool;
    for (const auto& [id, gpus] : ClassesOf(state_.fleet, placement)) pool.push_back(id);
    const int gpus = GpusOf(placement);
    if (IsLapsed(claim, job) || account.Excess(pool, gpus, /*once_left=*/true) > 0) {
      decisions_.lapsed_claims.push_back(sequence);
      continue;
    }
    served_.insert(sequence);
    if (waiting != nullptr && view_.HasRoom(*job.shape, placement) &&
        account.Excess(pool, gpus, /*once_left=*/false) == 0) {
      Demand demand(state_.fleet, *job.shape, 1);
      Begin(job, StartOf({job, demand, account}, placement, claim.start.backfills));
    } else {
      Take(claim.job, placement, 1);
      claimed_.emplace_back(&claim.job, placement);
    }
  }
}

// Whether the devices would not take the job even with the leaving jobs gone.
bool Pass::IsLapsed(const Claim& claim, const Job& job) {
  const Placement& placement = claim.start.placement;
  const Shape& shape = *job.shape;
  if (std::ranges::count(shape.precisions, placement.precision) == 0) return true;
  // A node can come back with fewer cards.
  if (GpusOf(placement) < (job.ticket.least_gpus > 0 ? job.ticket.least_gpus : shape.gpus))
    return true;
  SoftwareJudge software(state_.fleet, shape, /*idle=*/false);
  std::vector<const RunningJob*> leavers;
  for (const Share& share : placement.shares) {
    const Node& node = view_.node(share.node);
    const auto suits = [&](ClassId id) {
      return JudgeClass(state_.fleet.device_class(id), shape, placement.precision) ==
                 Cause::kFits &&
             software.Against(node, id) == nullptr;
    };
    const auto gpu_suits = [&](int gpu) {
      return gpu < std::ssize(node.gpus) && suits(node.gpus[gpu].device_class);
    };
    if (!HasLabels(node, shape) || !std::ranges::all_of(share.gpus, gpu_suits) ||
        (share.gpus.empty() && !suits(node.cpu_class))) {
      return true;
    }
    for (const int64_t sequence : state_.running.On(share.node)) {
      const RunningJob* other = state_.running.Find(sequence);
      if (IsLeaving(*other) && std::ranges::count(leavers, other) == 0) leavers.push_back(other);
    }
  }
  for (const RunningJob* other : leavers) view_.Release(*other->shape, other->start.placement);
  const bool has_room = view_.HasRoom(shape, placement);
  for (const RunningJob* other : leavers) view_.Take(*other->shape, other->start.placement);
  return !has_room;
}

bool Pass::Serve(const Waiter& waiter) {
  if (std::optional<Start> start = FindStart(waiter)) {
    Begin(waiter.job, *std::move(start));
    return true;
  }
  if (Evict(waiter)) return true;
  for (const Option& option : waiter.demand.seeker.options()) {
    const auto is_awaited = [&](ClassId id) { return is_awaited_[id]; };
    if (std::ranges::all_of(option.pool, is_awaited) || BarTo(waiter, option) != Bar::kNone ||
        !waiter.demand.seeker.IsPossible(option)) {
      continue;
    }
    for (const ClassId id : option.pool) is_awaited_[id] = true;
  }
  Reserve(waiter);
  return false;
}

Pass::Bar Pass::BarTo(const Waiter& waiter, const Option& option) {
  const Ticket& ticket = waiter.job.ticket;
  const int gpus = waiter.job.shape->gpus;
  if (!ticket.preemptible && !waiter.account.MayOptOut(option.pool, gpus)) return Bar::kOptOut;
  const absl::Time falls_back_at = ticket.waiting_since + ticket.fallback_after;
  if (option.choice > 0 && ticket.fallback_after > absl::ZeroDuration() && now_ < falls_back_at) {
    // There is no point in waiting for a choice that could never be had.
    Seeker& seeker = waiter.demand.seeker;
    if (ticket.awaits_pool || std::ranges::any_of(seeker.options(), [&](const Option& better) {
          return better.choice < option.choice && seeker.IsPossible(better) &&
                 waiter.account.EverAllows(better.pool, gpus, ticket.preemptible);
        })) {
      WakeAt(falls_back_at);
      return Bar::kFallback;
    }
  }
  return waiter.account.Excess(option.pool, gpus, /*once_left=*/false) > 0 ? Bar::kMaximum
                                                                           : Bar::kNone;
}

std::optional<Placement> Pass::PlaceOnFree(Demand& demand, const Option& option) {
  if (demand.is_full[option.index]) return std::nullopt;
  std::optional<Placement> placement = demand.seeker.Place(view_, option);
  demand.is_full[option.index] = !placement;
  return placement;
}

std::optional<Start> Pass::FindStart(const Waiter& waiter) {
  Seeker& seeker = waiter.demand.seeker;
  const auto best = [&](auto place) {
    return seeker.Best(
        [&](const Option& o) { return BarTo(waiter, o) == Bar::kNone ? place(o) : std::nullopt; },
        [&](const Option& o) { return Bf16IsWanted(waiter, o); });
  };
  if (auto placement = best([&](const Option& o) { return PlaceOnFree(waiter.demand, o); })) {
    return StartOf(waiter, *std::move(placement), kNoJob);
  }
  for (const Reserved& reserved : reserved_) {
    // Unless the fleet itself has enough devices free, releasing the reservation cannot help.
    int free = 0;
    for (const ClassId id : reserved.pool) free += state_.fleet.ByFreeDevices(id, false).sum();
    if (free < std::max(waiter.job.shape->gpus, 1)) continue;
    const std::optional<int64_t> backfills = MayBackfill(waiter, reserved);
    if (!backfills) continue;
    view_.Release(*reserved.job->shape, reserved.reservation.placement);
    auto placement = best([&](const Option& o) { return seeker.Place(view_, o); });
    view_.Take(*reserved.job->shape, reserved.reservation.placement);
    if (placement) return StartOf(waiter, *std::move(placement), *backfills);
  }
  return std::nullopt;
}

bool Pass::Bf16IsWanted(const Waiter& waiter, const Option& option) {
  // No cards need be kept back from a job that can be taken off them at little cost.
  const Ticket& ticket = waiter.job.ticket;
  const bool gives_way = ticket.preemptible && ticket.StopsCheaply() && ticket.moves;
  if (!gives_way && Bf16IsScarce(view_, option.pool)) return true;
  return std::ranges::any_of(bf16_demands_, [&](Demand* demand) {
    return demand->waiting > 0 && std::ranges::any_of(demand->seeker.options(), [&](auto& other) {
             return other.choice == 0 &&
                    std::ranges::find_first_of(other.pool, option.pool) != other.pool.end() &&
                    demand->seeker.IsPossible(other);
           });
  });
}

std::optional<int64_t> Pass::MayBackfill(const Waiter& waiter, const Reserved& reserved) const {
  const absl::Time start = reserved.reservation.start;
  if (start < absl::InfiniteFuture() && DeadlineOf(waiter) <= start) return kNoJob;
  if (waiter.job.ticket.MayBorrowReserved()) return reserved.job->ticket.sequence;
  return std::nullopt;
}

absl::Time Pass::DeadlineOf(const Waiter& waiter) const {
  const Ticket& ticket = waiter.job.ticket;
  const absl::Duration limit = std::min(ticket.time_limit, waiter.account.rules().time_limit);
  return now_ + std::max(limit - ticket.ran, absl::Seconds(1));
}

Start Pass::StartOf(const Waiter& waiter, Placement placement, int64_t backfills) const {
  const Ticket& ticket = waiter.job.ticket;
  return {ticket.job_id, std::move(placement), ticket.sequence, DeadlineOf(waiter), backfills};
}

void Pass::Take(const Job& job, const Placement& placement, int change) {
  if (change > 0) {
    view_.Take(*job.shape, placement);
  } else {
    view_.Release(*job.shape, placement);
  }
  const ClassCounts classes = ClassesOf(state_.fleet, placement);
  AccountOf(job.ticket.queue)
      .Add(classes, {.all = change, .fixed = job.ticket.preemptible ? 0 : change});
  for (const auto& [id, gpus] : classes) {
    UsageOf(job.ticket.user) += change * gpus * state_.fleet.speed(id) * kSecondsAhead;
  }
}

void Pass::Begin(const Job& job, Start start) {
  Take(job, start.placement, 1);
  Job sized = Resized(job, GpusOf(start.placement));
  RunningJob& started =
      started_.emplace_back(RunningJob{std::move(sized), std::move(start), now_, now_});
  started.classes = ClassesOf(state_.fleet, started.start.placement);
  for (const Share& share : started.start.placement.shares) {
    started_on_[share.node].push_back(&started);
  }
}

std::vector<std::pair<const Job*, const Placement*>> Pass::Holds() const {
  std::vector<std::pair<const Job*, const Placement*>> holds;
  holds.reserve(claimed_.size() + reserved_.size());
  for (const auto& [job, placement] : claimed_) holds.emplace_back(job, &placement);
  for (const Reserved& r : reserved_) holds.emplace_back(r.job, &r.reservation.placement);
  return holds;
}

void Pass::Unreserve(int64_t sequence) {
  const auto own =
      std::ranges::find(reserved_, sequence, [](auto& r) { return r.reservation.sequence; });
  if (own == reserved_.end()) return;
  view_.Release(*own->job->shape, own->reservation.placement);
  reserved_.erase(own);
}

Account& Pass::AccountOf(std::string_view queue) {
  const auto found = accounts_.find(queue);
  if (found != accounts_.end()) return found->second;
  return accounts_
      .try_emplace(queue, state_.fleet, state_.policy, queue, state_.running.HeldBy(queue))
      .first->second;
}

double& Pass::UsageOf(std::string_view user) {
  const auto [entry, is_new] = usage_.try_emplace(user);
  const Usage& usage = state_.running.usage();
  if (is_new) entry->second = usage.Past(user, now_) + usage.Holding(user) * kSecondsAhead;
  return entry->second;
}

void Pass::WakeAt(absl::Time time) {
  if (time > now_) decisions_.wake_at = std::min(decisions_.wake_at, time);
}

}  // namespace muster::scheduler

// Pass: time limits, claims and starts.
#include "coordinator/scheduler/pass.h"

#include <algorithm>

namespace muster::scheduler {
namespace {

// Bounds a cycle on a huge cluster: for each class, this many looks at running jobs may be in vain.
constexpr int kPatience = 4000;
// Cards in hand count as this much use, or one cycle would give everything to one user.
constexpr double kSecondsAhead = 3600;

}  // namespace

Pass::Pass(const State& state, absl::Time now)
    : state_(state),
      now_(now),
      view_(FleetView::AsItIs(state.fleet)),
      is_awaited_(state.fleet.class_count()),
      is_reserved_(state.fleet.class_count()),
      bf16_cursors_(state.fleet.class_count(), state.queue.shapes().begin()),
      patience_(state.fleet.class_count(), kPatience) {}

Pass::Demand& Pass::AddDemand(const Queue::OfShape& of_shape) {
  Demand& demand = demands_.emplace_back(state_.fleet, *of_shape.shape, of_shape.jobs);
  demand_of_[of_shape.shape.get()] = &demand;
  return demand;
}

Pass::Demand& Pass::DemandOf(const Shape* queued_shape) {
  const auto found = demand_of_.find(queued_shape);
  return found != demand_of_.end() ? *found->second
                                   : AddDemand(state_.queue.shapes().at(*queued_shape));
}

Decisions Pass::Run(size_t depth) {
  depth_ = depth;
  // Only with all of them at hand can it tell early that none has hope.
  if (state_.queue.shapes().size() <= depth) {
    for (const auto& [shape, of_shape] : state_.queue.shapes()) AddDemand(of_shape);
  }
  StopOverdueJobs();
  SettleClaims();
  RecallStanding();
  ServeLines();
  // These take what no waiting job wants, which a partial cycle does not know.
  if (!decisions_.is_partial) {
    WidenStarts();
    GrowJobs();
    MoveJobs();
  }
  // What started is in no index yet, so nothing above has asked when it could stop or move.
  const bool others_wait = state_.queue.size() > started_.size();
  for (const RunningJob& job : started_) {
    const bool may_yield = job.ticket.preemptible || job.ticket.by_plain_user;
    if (may_yield && others_wait && !state_.policy.queues.empty()) {
      WakeAt(now_ + absl::Seconds(1));
    } else if (job.ticket.moves || (job.ticket.preemptible && others_wait)) {
      WakeAt(ProtectedUntil(job) +
             (job.ticket.StopsCheaply() ? state_.policy.min_run : absl::Seconds(1)));
    }
    if (job.shape->gpus < job.ticket.most_gpus) WakeAt(ProtectedUntil(job) + state_.policy.min_run);
    WakeAt(job.start.deadline);
    decisions_.starts.push_back(job.start);
  }
  ReportReservations();
  WakeForYielders();
  return std::move(decisions_);
}

void Pass::Recall(const std::vector<BackfillReservation>& reservations) {
  for (const auto& [sequence, nomination] : state_.running.nominations()) {
    Take(nomination.job, nomination.start.placement, 1);
    claimed_.emplace_back(&nomination.job, nomination.start.placement);
  }
  for (const BackfillReservation& reservation : reservations) {
    const Job* job = state_.queue.Find(reservation.sequence);
    if (job != nullptr) Keep({job, reservation});
  }
}

void Pass::StopOverdueJobs() {
  for (ClassId id = 0; id < state_.fleet.class_count(); ++id) {
    for (const auto& [deadline, sequence] : state_.running.Deadlines(id)) {
      WakeAt(deadline);
      if (deadline > now_) break;
      if (!stopped_.insert(sequence).second) continue;
      MarkLeaving(*state_.running.Find(sequence), 1);
      decisions_.timed_out.push_back(sequence);
    }
  }
}

void Pass::SettleClaims() {
  const auto& nominations = state_.running.nominations();
  for (const auto& [sequence, nomination] : nominations) Take(nomination.job, nomination.start.placement, 1);
  for (const auto& [sequence, nomination] : nominations) {
    const Placement& placement = nomination.start.placement;
    Take(nomination.job, placement, -1);
    // A job that moves is not in the queue until it has saved.
    const Job* waiting = state_.queue.Find(sequence);
    const Job& job = waiting != nullptr ? *waiting : nomination.job;
    QueueQuota& quota = QuotaOf(job.ticket.queue);
    ClassSet classes;
    for (const auto& [id, gpus] : ClassesOf(state_.fleet, placement)) classes.push_back(id);
    const int gpus = GpusOf(placement);
    const std::string& user = job.ticket.user;
    view_.SeeAs(user);
    if (IsLapsed(nomination, job) || quota.OverMaximum(user, classes, gpus, /*once_left=*/true) > 0) {
      decisions_.lapsed_nominations.push_back(sequence);
      continue;
    }
    served_.insert(sequence);
    if (waiting != nullptr && view_.HasRoom(*job.shape, placement) &&
        quota.OverMaximum(user, classes, gpus, /*once_left=*/false) == 0) {
      Demand demand(state_.fleet, *job.shape, 1);
      Begin(job, StartOf({job, demand, quota}, placement, nomination.start.backfills));
    } else {
      Take(nomination.job, placement, 1);
      claimed_.emplace_back(&nomination.job, placement);
    }
  }
}

// Whether the devices would not take the job even with the leaving jobs gone.
bool Pass::IsLapsed(const Nomination& nomination, const Job& job) {
  const Placement& placement = nomination.start.placement;
  const Shape& shape = *job.shape;
  if (std::ranges::count(shape.precisions, placement.precision) == 0) return true;
  // A node can come back with fewer cards.
  if (GpusOf(placement) < (job.ticket.least_gpus > 0 ? job.ticket.least_gpus : shape.gpus))
    return true;
  SoftwareJudge software(state_.fleet, shape, /*idle=*/false);
  std::vector<const RunningJob*> victims;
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
      if (IsLeaving(*other) && std::ranges::count(victims, other) == 0) victims.push_back(other);
    }
  }
  for (const RunningJob* other : victims) view_.Release(*other, other->start.placement);
  view_.set_counts_saving(false);
  const bool has_room = view_.HasRoom(shape, placement);
  view_.set_counts_saving(true);
  for (const RunningJob* other : victims) view_.Take(*other, other->start.placement);
  return !has_room;
}

bool Pass::Serve(const Waiter& waiter) {
  absl::InlinedVector<int64_t, 2> yielded_to;
  for (const Reserved& standing : standing_) {
    if (!YieldsTo(waiter.job, *standing.job, standing.reservation.placement)) continue;
    Keep(standing);
    yielded_to.push_back(standing.reservation.sequence);
  }
  is_yielding_ = !yielded_to.empty();
  const bool is_served = StartOrMakeRoom(waiter);
  if (is_yielding_ && !is_served) yielders_.push_back(&waiter.job);
  is_yielding_ = false;
  for (const int64_t sequence : yielded_to) Unreserve(sequence);
  std::erase_if(standing_, [&](const Reserved& r) { return r.job == &waiter.job; });
  return is_served;
}

bool Pass::StartOrMakeRoom(const Waiter& waiter) {
  if (std::optional<Start> start = FindStart(waiter)) {
    Begin(waiter.job, *std::move(start));
    return true;
  }
  if (Evict(waiter) || UseReservedExcess(waiter)) return true;
  for (const Option& option : waiter.demand.placer.options()) {
    const auto is_awaited = [&](ClassId id) { return is_awaited_[id]; };
    if (std::ranges::all_of(option.classes, is_awaited) || BarTo(waiter, option) != Bar::kNone ||
        !waiter.demand.placer.IsPossible(option)) {
      continue;
    }
    for (const ClassId id : option.classes) is_awaited_[id] = true;
  }
  return Reserve(waiter);
}

Pass::Bar Pass::BarTo(const Waiter& waiter, const Option& option) {
  const Ticket& ticket = waiter.job.ticket;
  const int gpus = waiter.job.shape->gpus;
  if (!ticket.preemptible && !waiter.quota.MayOptOut(option.classes, gpus)) return Bar::kOptOut;
  const absl::Time falls_back_at = ticket.waiting_since + ticket.fallback_after;
  if (option.choice > 0 && ticket.fallback_after > absl::ZeroDuration() && now_ < falls_back_at) {
    // There is no point in waiting for a choice that could never be had.
    Placer& placer = waiter.demand.placer;
    if (ticket.awaits_pool || std::ranges::any_of(placer.options(), [&](const Option& better) {
          return better.choice < option.choice && placer.IsPossible(better) &&
                 waiter.quota.EverAllows(better.classes, gpus, ticket.preemptible);
        })) {
      WakeAt(falls_back_at);
      return Bar::kFallback;
    }
  }
  if (waiter.quota.OverMaximum(option.classes, gpus, /*once_left=*/false) > 0) return Bar::kMaximum;
  return waiter.quota.OverUserMaximum(ticket.user, gpus, /*once_left=*/false) > 0 ? Bar::kUserMaximum
                                                                               : Bar::kNone;
}

std::optional<Placement> Pass::PlaceOnFree(const Waiter& waiter, const Option& option) {
  Demand& demand = waiter.demand;
  bool& is_full = (is_yielding_ ? demand.is_full_if_yielding : demand.is_full)[option.index];
  if (is_full) return std::nullopt;
  std::optional<Placement> placement = demand.placer.Place(view_, option);
  is_full = !placement;
  if (is_full && state_.fleet.has_one_user_nodes()) {
    view_.SeeAsAnyone();
    is_full = !demand.placer.Place(view_, option);
    view_.SeeAs(waiter.job.ticket.user);
  }
  return placement;
}

std::optional<Start> Pass::FindStart(const Waiter& waiter) {
  view_.SeeAs(waiter.job.ticket.user);
  Placer& placer = waiter.demand.placer;
  const auto best = [&](auto place) {
    return placer.Best(
        [&](const Option& o) { return BarTo(waiter, o) == Bar::kNone ? place(o) : std::nullopt; },
        [&](const Option& o) { return Bf16IsWanted(waiter, o); });
  };
  if (auto placement = best([&](const Option& o) { return PlaceOnFree(waiter, o); })) {
    return StartOf(waiter, *std::move(placement), kNoJob);
  }
  for (const Reserved& reserved : reserved_) {
    // Unless the fleet itself has enough devices free, releasing the reservation cannot help.
    int free = 0;
    for (const ClassId id : reserved.classes) free += state_.fleet.ByFreeDevices(id, false).sum();
    if (reserved.job->shape->wants_gpus() && free < waiter.job.shape->gpus) continue;
    const std::optional<int64_t> backfills = MayBackfill(waiter, reserved);
    if (!backfills) continue;
    view_.Release(*reserved.job, reserved.reservation.placement);
    auto placement = best([&](const Option& o) { return placer.Place(view_, o); });
    view_.Take(*reserved.job, reserved.reservation.placement);
    if (placement) return StartOf(waiter, *std::move(placement), *backfills);
  }
  return std::nullopt;
}

bool Pass::Bf16IsWanted(const Waiter& waiter, const Option& option) {
  // No cards need be kept back from a job that can be taken off them at little cost.
  const Ticket& ticket = waiter.job.ticket;
  const bool gives_way = ticket.preemptible && ticket.StopsCheaply() && ticket.moves;
  if (!gives_way && Bf16IsScarce(view_, option.classes)) return true;
  return std::ranges::any_of(option.classes, [&](ClassId id) { return IsAwaitedForBf16(id); });
}

bool Pass::IsAwaitedForBf16(ClassId id) {
  for (auto& at = bf16_cursors_[id]; at != state_.queue.shapes().end(); ++at) {
    const Shape& shape = at->first;
    if (shape.precisions.empty() || shape.precisions[0] != Precision::kBf16 ||
        JudgeClass(state_.fleet.device_class(id), shape, Precision::kBf16) != Cause::kFits) {
      continue;
    }
    Demand& demand = DemandOf(at->second.shape.get());
    const auto awaits = [&](const Option& option) {
      return option.choice == 0 && std::ranges::count(option.classes, id) > 0 &&
             demand.placer.IsPossible(option);
    };
    if (demand.waiting > 0 && std::ranges::any_of(demand.placer.options(), awaits)) return true;
  }
  return false;
}

std::optional<int64_t> Pass::MayBackfill(const Waiter& waiter, const Reserved& reserved) {
  const absl::Time start = reserved.reservation.start;
  if (start < absl::InfiniteFuture() && DeadlineOf(waiter) <= start) return kNoJob;
  if (waiter.job.ticket.MayBorrowReserved()) return reserved.job->ticket.sequence;
  if (start == absl::InfiniteFuture() && DeadlineOf(waiter) < start) {
    // A job with no limit is taken to go on for as long as it has run already.
    const absl::Duration limit = DeadlineOf(waiter) - now_;
    const absl::Time from = reserved.reservation.endless_since + limit;
    if (limit <= state_.policy.min_run || from <= now_) return kNoJob;
    WakeAt(from);
  }
  if (reserved.reservation.is_stalled && waiter.job.ticket.user != reserved.job->ticket.user) {
    return kNoJob;
  }
  return std::nullopt;
}

absl::Time Pass::DeadlineOf(const Waiter& waiter) const {
  const Ticket& ticket = waiter.job.ticket;
  const absl::Duration limit = std::min(ticket.time_limit, waiter.quota.rules().time_limit);
  return now_ + std::max(limit - ticket.ran, absl::Seconds(1));
}

Start Pass::StartOf(const Waiter& waiter, Placement placement, int64_t backfills) const {
  const Ticket& ticket = waiter.job.ticket;
  return {ticket.job_id, std::move(placement), ticket.sequence, DeadlineOf(waiter), backfills};
}

void Pass::Take(const Job& job, const Placement& placement, int change) {
  if (change > 0) {
    view_.Take(job, placement);
  } else {
    view_.Release(job, placement);
  }
  const ClassCounts classes = ClassesOf(state_.fleet, placement);
  QuotaOf(job.ticket.queue)
      .Add(job.ticket.user, classes, {.all = change, .fixed = job.ticket.preemptible ? 0 : change});
  double& usage = UsageOf(job.ticket.user);
  for (const auto& [id, gpus] : classes) {
    usage += change * gpus * state_.fleet.speed(id) * kSecondsAhead;
  }
  usage += change * CpuWeightOf(state_.fleet, *job.shape, placement) * kSecondsAhead;
}

void Pass::MarkLeaving(const RunningJob& job, int change) {
  QuotaOf(job.ticket.queue).Add(job.ticket.user, job.classes, {.leaving = change});
}

void Pass::Begin(const Job& job, Start start) {
  // An elastic job gets what all the others leave, so all must be tried.
  if (job.ticket.most_gpus > job.shape->gpus) depth_ = kUnlimited;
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
  view_.Release(*own->job, own->reservation.placement);
  reserved_.erase(own);
}

QueueQuota& Pass::QuotaOf(std::string_view queue) {
  if (last_account_ == nullptr || last_account_->first != queue) {
    last_account_ =
        &*accounts_.try_emplace(queue, state_.fleet, state_.policy, queue, state_.running).first;
  }
  return last_account_->second;
}

double& Pass::UsageOf(std::string_view user) {
  const auto [entry, is_new] = usage_.try_emplace(user);
  if (is_new) entry->second = state_.running.usage().Load(user, now_, kSecondsAhead);
  return entry->second;
}

void Pass::WakeAt(absl::Time time) {
  if (time > now_) decisions_.wake_at = std::min(decisions_.wake_at, time);
}

}  // namespace muster::scheduler

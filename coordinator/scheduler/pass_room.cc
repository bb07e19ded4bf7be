// Pass: making room for a job that does not fit, by eviction.
#include <algorithm>
#include <ranges>

#include "coordinator/scheduler/pass.h"
#include "coordinator/scheduler/sharing/shortlist.h"

namespace muster::scheduler {
namespace {

// Whether `later`, of the same shape, has no right that `earlier` lacked.
bool HasNoMoreRights(const Job& later, const Job& earlier) {
  const Ticket& a = later.ticket;
  const Ticket& b = earlier.ticket;
  return a.priority <= b.priority && a.by_plain_user == b.by_plain_user &&
         a.preemptible == b.preemptible && a.lost >= b.lost && (b.resumes || !a.resumes) &&
         a.time_limit >= b.time_limit && b.fallback_after == absl::ZeroDuration() &&
         a.queue == b.queue && a.user == b.user && AttainedService(later) >= AttainedService(earlier);
}

// The classes besides the pool's that have jobs which could be in the shape's way, and could go.
ClassSet NeighboursOf(const State& state, const Shape& shape, const ClassSet& classes) {
  const Fleet& fleet = state.fleet;
  ClassSet others;
  if (!shape.wants_host() && !fleet.has_one_user_nodes()) return others;
  for (const ClassId id : classes) {
    for (const ClassId other : fleet.Neighbours(id)) {
      if (std::ranges::count(classes, other) + std::ranges::count(others, other) > 0) continue;
      if (!state.running.Preemptible(other).empty()) others.push_back(other);
    }
  }
  return others;
}

// Offers `add` the jobs on the nodes with the most free GPUs of the pool, until it has enough.
void OfferJobsBesideFreeGpus(const FleetView& view, const Running& running, const ClassSet& classes,
                             int looks, absl::FunctionRef<bool(const RunningJob&)> add) {
  const auto visit = [&](NodeId node) {
    looks -= 1 + static_cast<int>(running.On(node).size());
    return std::ranges::any_of(running.On(node),
                               [&](int64_t job) { return add(*running.Find(job)); }) ||
           looks < 0;
  };
  for (const ClassId id : classes) {
    const NodeBuckets& open = view.ByFreeDevices(id);
    for (int free = open.most(); free > 0; --free) {
      if (open.Any(free, visit)) return;
    }
  }
}

std::pair<double, double> LossOf(const VictimSet& selected) {
  return {selected.cost.forfeited, selected.cost.work};
}

}  // namespace

bool Pass::Evict(const Waiter& waiter) {
  const Job& job = waiter.job;
  auto& failed = waiter.demand.failed_evictors;
  if (state_.running.BackfillsOf(job.ticket.sequence).empty() &&
      std::ranges::any_of(failed, [&](const Job* other) { return HasNoMoreRights(job, *other); })) {
    return false;
  }
  std::optional<Preemption> preemption = FindEviction(waiter, kNoJob, nullptr);
  for (const Reserved& reserved : reserved_) {
    // A limit is no promise here, since nobody knows when its victims will have left.
    if (preemption || !job.ticket.MayBorrowReserved()) break;
    view_.Release(*reserved.job, reserved.reservation.placement);
    preemption = FindEviction(waiter, reserved.job->ticket.sequence, &reserved.classes);
    view_.Take(*reserved.job, reserved.reservation.placement);
  }
  if (!preemption) {
    if (failed.size() < 8 && !is_yielding_) failed.push_back(&job);
    return false;
  }
  Commit(job, *std::move(preemption));
  return true;
}

// In the first precision that allows one, the eviction that loses the least work. A later precision
// is taken only to spare every job that cannot resume.
std::optional<Preemption> Pass::FindEviction(const Waiter& waiter, int64_t backfills,
                                           const ClassSet* within) {
  std::optional<VictimSet> best;
  const Option* chosen = nullptr;
  for (const Option& option : waiter.demand.placer.options()) {
    const bool is_worse = chosen != nullptr && (option.choice > chosen->choice || option.is_mix);
    if (is_worse && best->cost.forfeited == 0) break;
    int& patience = patience_[option.classes.front()];
    if (patience <= 0 || (within != nullptr && option.classes != *within) ||
        BarTo(waiter, option) < Bar::kMaximum ||
        (option.is_mix && !waiter.demand.placer.IsPossible(option))) {
      continue;
    }
    looks_ = 16;
    std::optional<VictimSet> selected = ClearFor(waiter, option);
    if (!selected || (is_worse && selected->cost.forfeited > 0)) {
      patience -= looks_;
    } else if (!best || LossOf(*selected) < LossOf(*best) ||
               (LossOf(*selected) == LossOf(*best) && chosen->wastes_bf16 &&
                Bf16IsWanted(waiter, *chosen))) {
      best = std::move(selected);
      chosen = &option;
    }
  }
  if (!best) return std::nullopt;
  Preemption preemption = {StartOf(waiter, std::move(best->placement), backfills)};
  for (const auto& [job, cost, for_overuse] : best->victims) {
    if (IsLeaving(*job)) continue;
    const PreemptionReason reason =
        for_overuse ? PreemptionReason::kReclaim : RightOver(waiter, *chosen, *job).reason;
    preemption.victims.push_back({job->ticket.job_id, job->ticket.sequence, reason});
  }
  return preemption;
}

void Pass::OfferVictims(const Waiter& waiter, const Option& option, const ClassSet& classes,
                        absl::FunctionRef<bool(const RunningJob&)> add) {
  const Running& running = state_.running;
  struct Source {
    Cost cost;  // Of its first job.
    const Running::Timeline* jobs;
    absl::Duration turn;  // The run time that a job must have had.
  };
  absl::InlinedVector<Source, 16> sources;
  const absl::Duration turn = TurnFor(waiter);
  for (const ClassId id : classes) {
    for (const auto& [peers, jobs] : running.Preemptible(id)) {
      ++looks_;
      const std::optional<PreemptionReason> reason =
          GroundsAgainst(waiter, option, peers, id, /*is_same_user=*/false);
      if (!reason) continue;
      const absl::Duration least =
          *reason == PreemptionReason::kTurn ? turn / peers.gpus : -absl::InfiniteDuration();
      const auto& [order, first] = *jobs.begin();
      WakeAt(order + least);
      if (order + least <= now_) sources.push_back({PriceOf(*running.Find(first)), &jobs, least});
    }
  }
  std::ranges::stable_sort(sources, {}, &Source::cost);
  int looks_left = kJobsLookedAt + 4 * waiter.job.shape->ranks();
  for (const Source& source : sources) {
    for (const auto& [order, sequence] : *source.jobs) {
      WakeAt(order + source.turn);
      // Those further on have run for less time still.
      if (order + source.turn > now_ || --looks_left < 0) break;
      if (add(*running.Find(sequence))) looks_left = 0;
    }
  }
}

// The jobs that could be made to leave now, cheapest first: on the option's devices, beside them,
// and among the user's own.
Occupants Pass::FindVictims(const Waiter& waiter, const Option& option) {
  const Running& running = state_.running;
  const Shape& shape = *waiter.job.shape;
  const Ticket& ticket = waiter.job.ticket;
  Occupants victims;
  std::optional<Shortlist> shortlist;
  // Both return whether there are enough of one kind.
  const auto take = [&](const RunningJob& job) {
    if (!shortlist) shortlist.emplace(view_, waiter.demand.placer, option).Extend();
    victims.push_back({&job, PriceOf(job)});
    return shortlist->Add(job);
  };
  const auto consider = [&](const RunningJob& job) {
    ++looks_;
    if (IsLeaving(job)) return false;
    const Right right = RightOver(waiter, option, job);
    WakeAt(right.from);
    return right.from <= now_ && right.reason != PreemptionReason::kBackfill && take(job);
  };
  const auto next_kind = [&] {
    if (shortlist) shortlist->Extend();
  };
  for (const int64_t sequence : running.BackfillsOf(ticket.sequence)) {
    const RunningJob& job = *running.Find(sequence);
    if (RightOver(waiter, option, job).reason == PreemptionReason::kBackfill) take(job);
  }
  next_kind();
  OfferVictims(waiter, option, option.classes, consider);
  next_kind();
  const int looks = kJobsLookedAt + 4 * shape.ranks();
  const ClassSet neighbours = NeighboursOf(state_, shape, option.classes);
  if (!shape.wants_gpus()) {
    OfferVictims(waiter, option, neighbours, consider);
  } else if (!neighbours.empty()) {
    // Where no GPU is free, a victim on the GPUs has already brought the node up.
    OfferJobsBesideFreeGpus(view_, running, option.classes, looks, consider);
  }
  next_kind();
  const Priority priority = waiter.quota.PriorityOf(ticket);
  if (priority.own > priority.shared ||
      waiter.quota.OverUserMaximum(ticket.user, shape.gpus, /*once_left=*/true) > 0) {
    for (const int64_t sequence :
         running.JobsOf(ticket.user) | std::views::reverse | std::views::take(looks)) {
      if (consider(*running.Find(sequence))) break;
    }
  }
  std::ranges::stable_sort(victims, {}, &Occupant::cost);
  return victims;
}

// A user or a queue at a maximum must stop some of its own jobs, whatever is free. Nothing if
// the victims would not do.
std::optional<Occupants> Pass::ShedExcess(const Waiter& waiter, const Option& option,
                                          const Occupants& victims) {
  const Ticket& ticket = waiter.job.ticket;
  const int gpus = waiter.job.shape->gpus;
  Occupants shed;
  const auto shed_while = [&](auto is_over, auto helps) {
    for (const Occupant& victim : victims) {
      if (!is_over()) break;
      const RunningJob& job = *victim.job;
      if (job.ticket.queue == ticket.queue && job.shape->wants_gpus() && helps(job) &&
          std::ranges::count(shed, &job, &Occupant::job) == 0) {
        MarkLeaving(*shed.emplace_back(victim).job, 1);
      }
    }
    return !is_over();
  };
  const bool is_within =
      shed_while([&] { return waiter.quota.OverUserMaximum(ticket.user, gpus, true) > 0; },
                 [&](const RunningJob& job) { return job.ticket.user == ticket.user; }) &&
      shed_while([&] { return waiter.quota.OverMaximum(option.classes, gpus, true) > 0; },
                 [&](const RunningJob& job) {
                   return std::ranges::any_of(job.classes, [&](const auto& held) {
                     return std::ranges::count(option.classes, held.first) > 0;
                   });
                 });
  for (const Occupant& victim : shed) MarkLeaving(*victim.job, -1);
  return is_within ? std::optional(std::move(shed)) : std::nullopt;
}

std::optional<VictimSet> Pass::ClearFor(const Waiter& waiter, const Option& option) {
  const Running& running = state_.running;
  const Occupants victims = FindVictims(waiter, option);
  const bool reclaims_excess = MayReclaimExcess(waiter, option.classes);
  const bool has_victims =
      !victims.empty() || (reclaims_excess && FindsExcessBesideFreeGpus(waiter, option));
  if (!has_victims && running.leaving().empty() && stopped_.empty()) return std::nullopt;
  const std::optional<Occupants> shed = ShedExcess(waiter, option, victims);
  if (!shed) return std::nullopt;
  const Occupants& own = *shed;

  Shortlist shortlist(view_, waiter.demand.placer, option);
  for (const Occupant& victim : victims) shortlist.AddAll(*victim.job);
  shortlist.Extend();
  for (const int64_t sequence : running.leaving() | std::views::take(kJobsLookedAt)) {
    ++looks_;
    if (shortlist.Add(*running.Find(sequence))) break;
  }
  shortlist.Extend();
  for (const Preemption& earlier : decisions_.preemptions | std::views::reverse | std::views::take(8)) {
    for (const Victim& victim : earlier.victims) shortlist.Add(*running.Find(victim.sequence));
  }
  for (const int64_t sequence : decisions_.timed_out) {
    if (shortlist.Add(*running.Find(sequence))) break;
  }
  if (shortlist.nodes().empty() && !has_victims) return std::nullopt;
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
      } else if (!only_resuming || job.ticket.resumes) {
        const bool may_go = !only || only->contains(&job) || !job.shape->wants_gpus();
        const absl::Time from =
            may_go ? RightOver(waiter, option, job).from : absl::InfiniteFuture();
        WakeAt(from);
        if (from <= now_) {
          occupants.push_back({&job, PriceOf(job)});
        } else if (reclaims_excess && YieldsExcessNow(job, waiter)) {
          occupants.push_back({.job = &job, .cost = PriceOf(job), .for_overuse = true});
        }
      }
    }
    return occupants;
  };
  const auto find = [&] {
    const auto search = [&](bool spares_the_rest) {
      only_resuming = spares_the_rest;
      return SelectVictims(view_, waiter.demand.placer, option, shortlist.nodes(), movable);
    };
    std::optional<VictimSet> found = search(/*spares_the_rest=*/false);
    // An uneven layout is chosen by the nodes' sizes, and not by price.
    if (!found || found->cost.forfeited == 0 || !waiter.job.shape->uneven) return found;
    std::optional<VictimSet> milder = search(/*spares_the_rest=*/true);
    return milder ? milder : found;
  };
  std::optional<VictimSet> selected = find();
  if (selected && !TakesOnlyBorrowed(waiter, option, selected->victims)) {
    // Again, with only as many of each queue's jobs as it has borrowed for.
    only.emplace();
    Occupants marked;
    for (const Occupant& victim : victims) {
      if (RightOver(waiter, option, *victim.job).from > now_) continue;
      if (!only->insert(victim.job).second) continue;
      if (victim.job->ticket.queue != waiter.job.ticket.queue) {
        MarkLeaving(*marked.emplace_back(victim).job, 1);
      }
    }
    for (const Occupant& victim : marked) MarkLeaving(*victim.job, -1);
    selected = find();
  }
  if (!selected) return std::nullopt;
  for (const Occupant& victim : own) {
    selected->cost += victim.cost;
    if (std::ranges::count(selected->victims, victim.job, &Occupant::job) == 0) {
      selected->victims.push_back(victim);
    }
  }
  return selected;
}

void Pass::Commit(const Job& job, Preemption preemption) {
  for (const Victim& victim : preemption.victims) {
    stopped_.insert(victim.sequence);
    MarkLeaving(*state_.running.Find(victim.sequence), 1);
  }
  Take(job, preemption.start.placement, 1);
  claimed_.emplace_back(&job, preemption.start.placement);
  decisions_.preemptions.push_back(std::move(preemption));
}

}  // namespace muster::scheduler

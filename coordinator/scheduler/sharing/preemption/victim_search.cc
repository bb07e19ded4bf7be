#include "coordinator/scheduler/sharing/preemption/victim_search.h"

#include <algorithm>
#include <ranges>

#include "coordinator/scheduler/sharing/preemption/rules.h"
#include "coordinator/scheduler/sharing/preemption/shortlist.h"

namespace muster::scheduler {
namespace {

// The other classes that have jobs which could be in the shape's way, and could go.
ClassSet NeighboursOf(const State& state, const Shape& shape, const Option& option) {
  ClassSet others;
  if (!shape.wants_host() && !state.fleet.has_one_user_nodes()) return others;
  for (const ClassId id : option.classes) {
    for (const ClassId other : state.fleet.Neighbours(id)) {
      if (option.Has(other) || std::ranges::count(others, other) > 0) continue;
      if (!state.running.Preemptible(other).empty()) others.push_back(other);
    }
  }
  return others;
}

bool Includes(const Occupants& occupants, const RunningJob* job) {
  return std::ranges::count(occupants, job, &Occupant::job) > 0;
}

class VictimSearch {
 public:
  VictimSearch(const Waiter& waiter, const Option& option) : waiter_(waiter), option_(option) {}

  int looks() const { return looks_; }

  std::optional<VictimSet> Run() {
    FindCandidates();
    const bool has_candidates =
        !candidates_.empty() || (reclaims_overuse_ && FindsOveruseBesideFreeGpus());
    if ((!has_candidates && !draft_.IsAnyLeaving()) || !ChooseOwnVictims()) return std::nullopt;
    Shortlist shortlist = NodesBeingLeft();
    if (shortlist.nodes().empty() && !has_candidates) return std::nullopt;
    shortlist.AddEmptiest();
    std::optional<VictimSet> selected = Select(shortlist);
    if (selected && !TakesOnlyBorrowed(selected->victims)) {
      RestrictToBorrowed();
      selected = Select(shortlist);
    }
    if (!selected) return std::nullopt;
    for (const Occupant& victim : own_victims_) {
      selected->cost += victim.cost;
      if (!Includes(selected->victims, victim.job)) selected->victims.push_back(victim);
    }
    return selected;
  }

 private:
  Eligibility Judge(const RunningJob& job) const { return EligibilityOf(job, waiter_, option_); }

  // The jobs that could be made to leave now, cheapest first: on the option's devices, beside them,
  // and among the user's own.
  void FindCandidates() {
    const JobInfo& info = waiter_.info;
    const auto next_kind = [&] {
      if (candidate_nodes_) candidate_nodes_->Extend();
    };
    for (const int64_t sequence : running_.BackfillsOf(info.sequence)) {
      const RunningJob& job = *running_.Find(sequence);
      if (Judge(job).reason == PreemptionReason::kBackfill) AddCandidate(job);
    }
    next_kind();
    ConsiderJobsOn(option_.classes);
    next_kind();
    const ClassSet neighbours = NeighboursOf(draft_, waiter_.shape, option_);
    if (!waiter_.shape.wants_gpus()) {
      ConsiderJobsOn(neighbours);
    } else if (!neighbours.empty()) {
      // Where no GPU is free, a candidate on the GPUs has already brought the node up.
      ConsiderJobsBesideFreeGpus();
    }
    next_kind();
    const Priority priority = waiter_.quota.PriorityOf(info);
    if (priority.own > priority.shared || IsOverUserMaximum()) {
      const auto newest_first = running_.JobsOf(info.user) | std::views::reverse;
      for (const int64_t sequence : newest_first | std::views::take(most_looks_)) {
        if (Consider(sequence)) break;
      }
    }
    std::ranges::stable_sort(candidates_, {}, &Occupant::cost);
  }

  // This and Consider return whether there are enough candidates of one kind.
  bool AddCandidate(const RunningJob& job) {
    if (!candidate_nodes_) candidate_nodes_.emplace(draft_.view, waiter_.placer, option_).Extend();
    candidates_.push_back({&job, CostOfPreempting(job, draft_)});
    return candidate_nodes_->Add(job);
  }

  bool Consider(int64_t sequence) {
    ++looks_;
    const RunningJob& job = *running_.Find(sequence);
    if (draft_.IsLeaving(job)) return false;
    const auto [from, reason] = Judge(job);
    return draft_.IsDue(from) && reason != PreemptionReason::kBackfill && AddCandidate(job);
  }

  void ConsiderJobsOn(const ClassSet& classes) {
    struct Source {
      Cost cost;  // Of its first job.
      const Running::Timeline* jobs;
      absl::Duration turn;  // The run time that a job must have had.
    };
    absl::InlinedVector<Source, 16> sources;
    const absl::Duration turn = TurnFor(waiter_);
    for (const ClassId id : classes) {
      for (const auto& [peers, jobs] : running_.Preemptible(id)) {
        ++looks_;
        const auto reason = ReasonToPreempt(peers, id, waiter_, option_, /*is_same_user=*/false);
        if (!reason) continue;
        const absl::Duration least =
            reason == PreemptionReason::kTurn ? turn / peers.gpus : -absl::InfiniteDuration();
        const auto& [order, first] = *jobs.begin();
        if (!draft_.IsDue(order + least)) continue;
        sources.push_back({CostOfPreempting(*running_.Find(first), draft_), &jobs, least});
      }
    }
    std::ranges::stable_sort(sources, {}, &Source::cost);
    int looks_left = most_looks_;
    for (const Source& source : sources) {
      for (const auto& [order, sequence] : *source.jobs) {
        // Those further on have run for less time still.
        if (!draft_.IsDue(order + source.turn) || --looks_left < 0) break;
        if (Consider(sequence)) looks_left = 0;
      }
    }
  }

  void ConsiderJobsBesideFreeGpus() {
    int looks_left = most_looks_;
    const auto visit = [&](NodeId node) {
      const std::span<const int64_t> jobs = running_.On(node);
      looks_left -= 1 + static_cast<int>(jobs.size());
      return std::ranges::any_of(jobs, [&](int64_t job) { return Consider(job); }) ||
             looks_left < 0;
    };
    for (const ClassId id : option_.classes) {
      if (draft_.view.ByFreeDevices(id).AnyFromMost(visit)) return;
    }
  }

  bool YieldsOveruseNow(const RunningJob& job) {
    return OwesOveruse(job, job.start.placement, waiter_) &&
           draft_.IsDue(ProtectedUntil(job, draft_.policy));
  }

  bool FindsOveruseBesideFreeGpus() {
    const FleetView& view = draft_.view;
    Placer& placer = waiter_.placer;
    const auto yields = [&](int64_t sequence) {
      ++looks_;
      return YieldsOveruseNow(*running_.Find(sequence));
    };
    Shortlist emptiest(view, placer, option_);
    emptiest.AddEmptiest();
    return std::ranges::any_of(emptiest.nodes(), [&](NodeId node) {
      return placer.Capacity(view, node, view.occupancy(node), option_) <
                 placer.Capacity(view, node, view.GpusOnly(node), option_) &&
             std::ranges::any_of(running_.On(node), yields);
    });
  }

  bool IsOverUserMaximum() const {
    return waiter_.quota.OverUserMaximum(waiter_.info.user, waiter_.shape.gpus, true) > 0;
  }

  // A user or a queue at a maximum must stop some of its own jobs, whatever is free. Returns
  // whether the candidates are enough for that.
  bool ChooseOwnVictims() {
    const auto choose_while = [&](auto is_over, auto helps) {
      for (const Occupant& candidate : candidates_) {
        if (!is_over()) break;
        const RunningJob& job = *candidate.job;
        if (job.info.queue == waiter_.info.queue && job.shape->wants_gpus() && helps(job) &&
            !Includes(own_victims_, &job)) {
          own_victims_.push_back(candidate);
          draft_.MarkLeaving(job, 1);
        }
      }
      return !is_over();
    };
    const auto is_own = [&](const Job& job) { return job.info.user == waiter_.info.user; };
    const auto is_on_option = [&](const RunningJob& job) {
      return std::ranges::any_of(job.classes, [&](auto held) { return option_.Has(held.first); });
    };
    const auto is_queue_over = [&] {
      return waiter_.quota.OverMaximum(option_.classes, waiter_.shape.gpus, true) > 0;
    };
    const bool is_within = choose_while([&] { return IsOverUserMaximum(); }, is_own) &&
                           choose_while(is_queue_over, is_on_option);
    for (const Occupant& victim : own_victims_) draft_.MarkLeaving(*victim.job, -1);
    return is_within;
  }

  // Those of the candidates, and of jobs that are leaving anyway.
  Shortlist NodesBeingLeft() {
    Shortlist shortlist(draft_.view, waiter_.placer, option_);
    for (const Occupant& candidate : candidates_) shortlist.AddAll(*candidate.job);
    shortlist.Extend();
    for (const int64_t sequence : running_.leaving() | std::views::take(kJobsLookedAt)) {
      ++looks_;
      if (shortlist.Add(*running_.Find(sequence))) break;
    }
    shortlist.Extend();
    const Decisions& decided = draft_.decisions;
    for (const Preemption& other :
         decided.preemptions | std::views::reverse | std::views::take(8)) {
      for (const Victim& victim : other.victims) shortlist.Add(*running_.Find(victim.sequence));
    }
    for (const int64_t sequence : decided.timed_out) {
      if (shortlist.Add(*running_.Find(sequence))) break;
    }
    return shortlist;
  }

  Occupants CouldLeave(NodeId node, bool only_resuming) {
    Occupants occupants;
    for (const int64_t sequence : running_.On(node)) {
      ++looks_;
      const RunningJob& job = *running_.Find(sequence);
      if (draft_.IsLeaving(job) || Includes(own_victims_, &job)) {
        occupants.push_back({&job, {draft_.now}});
      } else if (!only_resuming || job.info.resumes) {
        const bool may_go = !borrowers_ || borrowers_->contains(&job) || !job.shape->wants_gpus();
        if (may_go && draft_.IsDue(Judge(job).from)) {
          occupants.push_back({&job, CostOfPreempting(job, draft_)});
        } else if (reclaims_overuse_ && YieldsOveruseNow(job)) {
          occupants.push_back({&job, CostOfPreempting(job, draft_), /*for_overuse=*/true});
        }
      }
    }
    return occupants;
  }

  std::optional<VictimSet> Select(const Shortlist& shortlist) {
    const auto select = [&](bool only_resuming) {
      return SelectVictims(draft_.view, waiter_.placer, option_, shortlist.nodes(),
                           [&](NodeId node) { return CouldLeave(node, only_resuming); });
    };
    std::optional<VictimSet> found = select(/*only_resuming=*/false);
    // An uneven layout is chosen by the nodes' sizes, and not by cost.
    if (!found || found->cost.forfeited == 0 || !waiter_.shape.uneven) return found;
    std::optional<VictimSet> milder = select(/*only_resuming=*/true);
    return milder ? milder : found;
  }

  // Each victim of another queue must still be a borrower when those before it have gone.
  bool TakesOnlyBorrowed(const Occupants& victims) {
    std::vector<const RunningJob*> others;
    for (const auto& [job, cost, for_overuse] : victims) {
      if (!draft_.IsLeaving(*job) && !for_overuse && job->info.queue != waiter_.info.queue &&
          Judge(*job).reason != PreemptionReason::kBackfill) {
        others.push_back(job);
      }
    }
    std::ranges::stable_sort(others, {}, [](const RunningJob* job) { return job->shape->gpus; });
    bool all_borrow = true;
    for (const RunningJob* job : others) {
      all_borrow = all_borrow && Judge(*job).from <= draft_.now;
      draft_.MarkLeaving(*job, 1);
    }
    for (const RunningJob* job : others) draft_.MarkLeaving(*job, -1);
    return all_borrow;
  }

  // To only as many of each queue's jobs as it has borrowed for.
  void RestrictToBorrowed() {
    borrowers_.emplace();
    for (const auto& [job, cost, for_overuse] : candidates_) {
      if (Judge(*job).from > draft_.now || !borrowers_->insert(job).second) continue;
      if (job->info.queue != waiter_.info.queue) draft_.MarkLeaving(*job, 1);
    }
    for (const RunningJob* job : *borrowers_) {
      if (job->info.queue != waiter_.info.queue) draft_.MarkLeaving(*job, -1);
    }
  }

  const Waiter& waiter_;
  const Option& option_;
  Draft& draft_ = waiter_.draft;
  const Running& running_ = draft_.running;
  const bool reclaims_overuse_ = MayReclaimOveruse(waiter_, option_.classes);
  const int most_looks_ = kJobsLookedAt + 4 * waiter_.shape.ranks();  // For each kind of candidate.
  int looks_ = 16;  // Even a search that finds nothing to look at has a cost.
  Occupants candidates_;
  std::optional<Shortlist> candidate_nodes_;
  Occupants own_victims_;
  std::optional<absl::flat_hash_set<const RunningJob*>> borrowers_;
};

}  // namespace

SearchResult SearchForVictims(const Waiter& waiter, const Option& option) {
  VictimSearch search(waiter, option);
  return {search.Run(), search.looks()};
}

}  // namespace muster::scheduler

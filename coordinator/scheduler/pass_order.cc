// Pass: the order in which the waiting jobs are tried.
#include <algorithm>

#include "coordinator/scheduler/pass.h"

namespace muster::scheduler {
namespace {

// Whether a job would be within the guarantee on some of the devices that suit it. Guarantees are
// of GPUs, so a CPU job is within none, unless there are no queues.
bool IsWithin(const QueueQuota& quota, const Placer& placer) {
  const int gpus = placer.shape().gpus;
  if (gpus == 0) return quota.rules().total.guaranteed == kUnlimited;
  return std::ranges::any_of(placer.options(), [&](const Option& option) {
    return quota.Guarantees(option.classes, gpus);
  });
}

}  // namespace

// The first job of a line. Heaps of these, and of parties, have the foremost on top.
struct Pass::Head {
  bool borrows;
  int minus_own_priority;
  Queue::Place place;
  const Queue::Lines* lines;
  // Until it is drawn it has no demand, and stands for its owner's heads from `at` to `end`.
  Queue::Heads::const_iterator at;
  Queue::Heads::const_iterator end;
  Demand* demand = nullptr;
  const Queue::Line* line = nullptr;  // Once a job of it has been served.

  bool operator<(const Head& other) const {
    return std::tie(other.borrows, other.minus_own_priority, other.place) <
           std::tie(borrows, minus_own_priority, place);
  }
};

// One user's lines in one queue that have the same priority against other users. A line is not
// looked at until the best rank that it could have comes up.
struct Pass::Party {
  QueueQuota* quota;
  const double* usage;
  Rank rank;
  absl::InlinedVector<Head, 1> heads;
  size_t drawn = 0;
};

void Pass::ServeLines() {
  std::vector<Party> all;
  all.reserve(state_.queue.by_owner().size());
  auto heads = state_.queue.heads().begin();
  const Queue::Owner* previous = nullptr;
  for (const auto& [owner, lines] : state_.queue.by_owner()) {
    const bool is_same_queue = previous != nullptr && previous->queue == owner.queue;
    const bool is_same_user = previous != nullptr && previous->user == owner.user;
    previous = &owner;
    QueueQuota* quota = is_same_queue ? all.back().quota : &QuotaOf(owner.queue);
    const double* usage = is_same_user ? all.back().usage : &UsageOf(owner.user);
    const Priority priority = quota->rules().PriorityOf(owner.priority, owner.by_plain_user);
    const bool borrows = !quota->HasGuaranteeLeft();
    if (!is_same_queue || !is_same_user || all.back().rank.minus_priority != -priority.shared) {
      all.push_back({quota, usage, {borrows, -priority.shared, *usage}});
    }
    Party& party = all.back();
    const Queue::Heads& firsts = (heads++)->second;
    party.heads.push_back(
        {borrows, -priority.own, firsts.begin()->first, &lines, firsts.begin(), firsts.end()});
    std::push_heap(party.heads.begin(), party.heads.end());
    party.rank.place = party.heads.front().place;
    several_users_wait_ |= usage != all.front().usage;
  }
  std::vector<Party*> parties;
  parties.reserve(all.size());
  for (Party& party : all) parties.push_back(&party);
  const auto is_behind = [](const Party* a, const Party* b) { return b->rank < a->rank; };
  std::ranges::make_heap(parties, is_behind);
  size_t blocked = 0;
  while (!parties.empty() && !decisions_.is_partial) {
    std::ranges::pop_heap(parties, is_behind);
    Party& party = *parties.back();
    // Starts since it was ranked may have used up its queue's guarantee or its user's share.
    const Rank ranked = party.rank;
    if (Rerank(party) && party.rank <= ranked) {
      std::pop_heap(party.heads.begin(), party.heads.end());
      Head& head = party.heads.back();
      const Job& job = *state_.queue.Find(head.place.second);
      const bool is_served =
          served_.contains(head.place.second) || Serve({job, *head.demand, *party.quota});
      if (is_served) --head.demand->waiting;
      if (is_served && head.line == nullptr) head.line = &head.lines->at(Queue::KindOf(job));
      if (is_served && head.place != *head.line->rbegin()) {
        head.place = *head.line->upper_bound(head.place);
        std::push_heap(party.heads.begin(), party.heads.end());
      } else {
        party.heads.pop_back();
      }
      if (!is_served && ++blocked % (32 + demands_.size() / 4) == 0 && MarkHopeless()) return;
    }
    if (Rerank(party)) {
      std::ranges::push_heap(parties, is_behind);
    } else {
      parties.pop_back();
    }
  }
}

// Looks at the foremost head, and adds one that stands for those behind it.
void Pass::Draw(Party& party) {
  Head rest = party.heads.front();
  party.heads.front().demand = &DemandOf(rest.at->second);
  rest.at = std::find_if(std::next(rest.at), rest.end, [&](const auto& head) {
    const auto demand = demand_of_.find(head.second);
    return demand == demand_of_.end() || !demand->second->is_hopeless;
  });
  if (rest.at == rest.end) return;
  rest.place = rest.at->first;
  party.heads.push_back(rest);
  std::push_heap(party.heads.begin(), party.heads.end());
}

// Returns whether it has a line left, and the cycle may go on.
bool Pass::Rerank(Party& party) {
  auto& heads = party.heads;
  while (!heads.empty()) {
    if (heads.front().demand == nullptr) {
      // One shape makes many lines if, say, each job has a time limit of its own.
      decisions_.is_partial |= demands_.size() > depth_ || ++party.drawn > 4 * depth_;
      if (decisions_.is_partial) return false;
      Draw(party);
    }
    const Head& top = heads.front();
    if (!top.demand->is_hopeless && (top.borrows || IsWithin(*party.quota, top.demand->placer))) {
      party.rank = {top.borrows, party.rank.minus_priority, *party.usage, top.place};
      return true;
    }
    std::pop_heap(heads.begin(), heads.end());
    if (heads.back().demand->is_hopeless) {
      heads.pop_back();
    } else {
      heads.back().borrows = true;
      std::push_heap(heads.begin(), heads.end());
    }
  }
  return false;
}

// Returns whether every shape is.
bool Pass::MarkHopeless() {
  const auto is_patient = [&](Demand& demand) {
    return std::ranges::any_of(demand.placer.options(), [&](const Option& option) {
      return patience_[option.classes.front()] > 0 && demand.placer.IsPossible(option);
    });
  };
  const auto fits = [&](Demand& demand) {
    return std::ranges::any_of(demand.placer.options(), [&](const Option& option) {
      return demand.placer.Place(view_, option).has_value();
    });
  };
  view_.SeeAsAnyone();
  for (const Reserved& r : reserved_) view_.Release(*r.job, r.reservation.placement);
  for (Demand& demand : demands_) {
    if (demand.is_hopeless) continue;
    demand.is_hopeless = demand.waiting == 0 || (!is_patient(demand) && !fits(demand));
  }
  for (const Reserved& r : reserved_) view_.Take(*r.job, r.reservation.placement);
  return demands_.size() == state_.queue.shapes().size() &&
         std::ranges::all_of(demands_, &Demand::is_hopeless);
}

Pass::Rank Pass::RankOf(const Demand& demand, const Queue::Owner& owner, Queue::Place place) {
  const QueueQuota& quota = QuotaOf(owner.queue);
  const Priority priority = quota.rules().PriorityOf(owner.priority, owner.by_plain_user);
  return {!IsWithin(quota, demand.placer), -priority.shared, UsageOf(owner.user), place};
}

}  // namespace muster::scheduler

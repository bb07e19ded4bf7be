// Pass: the order in which the waiting jobs are tried.
#include <algorithm>

#include "coordinator/scheduler/pass.h"

namespace muster::scheduler {
namespace {

// Whether a job would be within the guarantee on some of the devices that suit it.
bool IsWithin(const Account& account, const Seeker& seeker) {
  const int gpus = seeker.shape().gpus;
  if (gpus == 0) return account.HasGuaranteeLeft();
  return std::ranges::any_of(seeker.options(), [&](const Option& option) {
    return account.Guarantees(option.pool, gpus);
  });
}

}  // namespace

// The first job of a line. Heaps of these, and of parties, have the foremost on top.
struct Pass::Head {
  bool borrows;
  Queue::Place place;
  Demand* demand;
  const Queue::Line* line;

  bool operator<(const Head& other) const {
    return std::tie(other.borrows, other.place) < std::tie(borrows, place);
  }
};

// One owner's lines. They are not looked at until the best rank that they could have comes up.
struct Pass::Party {
  const Queue::Lines* unseen;
  Account* account;
  const double* usage;
  Rank rank;
  std::vector<Head> heads;
};

void Pass::ServeLines() {
  std::deque<Party> all;
  std::vector<Party*> parties;
  for (const auto& [owner, lines] : state_.queue.by_owner()) {
    Account& account = AccountOf(owner.queue);
    const double& usage = UsageOf(owner.user);
    const Rank best = {!account.HasGuaranteeLeft(),
                       -account.Capped(owner.priority),
                       usage,
                       {absl::InfinitePast(), std::ssize(all)}};
    parties.push_back(&all.emplace_back(Party{&lines, &account, &usage, best}));
  }
  const auto is_behind = [](const Party* a, const Party* b) { return b->rank < a->rank; };
  std::ranges::make_heap(parties, is_behind);
  size_t blocked = 0;
  while (!parties.empty()) {
    std::ranges::pop_heap(parties, is_behind);
    Party& party = *parties.back();
    if (party.unseen != nullptr) Gather(party);
    // Starts since it was ranked may have used up its queue's guarantee or its user's share.
    const Rank ranked = party.rank;
    if (Rerank(party) && party.rank <= ranked) {
      std::pop_heap(party.heads.begin(), party.heads.end());
      Head& head = party.heads.back();
      const int64_t sequence = head.place.second;
      const bool is_served = served_.contains(sequence) ||
                             Serve({*state_.queue.Find(sequence), *head.demand, *party.account});
      if (is_served) --head.demand->waiting;
      const auto next = is_served ? head.line->upper_bound(head.place) : head.line->end();
      if (next != head.line->end()) {
        head.place = *next;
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

void Pass::Gather(Party& party) {
  const Shape* shape = nullptr;
  Demand* demand = nullptr;
  bool borrows = false;
  for (const auto& [kind, line] : *std::exchange(party.unseen, nullptr)) {
    if (kind.shape != shape) {
      demand = &DemandOf(shape = kind.shape);
      borrows = !demand->is_hopeless && !IsWithin(*party.account, demand->seeker);
    }
    if (!demand->is_hopeless) party.heads.push_back({borrows, *line.begin(), demand, &line});
  }
  std::make_heap(party.heads.begin(), party.heads.end());
}

// Returns whether it has a line left.
bool Pass::Rerank(Party& party) {
  std::vector<Head>& heads = party.heads;
  while (!heads.empty()) {
    const Head& top = heads.front();
    if (!top.demand->is_hopeless && (top.borrows || IsWithin(*party.account, top.demand->seeker))) {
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
    return std::ranges::any_of(demand.seeker.options(), [&](const Option& option) {
      return patience_[option.pool.front()] > 0 && demand.seeker.IsPossible(option);
    });
  };
  const auto fits = [&](Demand& demand) {
    return std::ranges::any_of(demand.seeker.options(), [&](const Option& option) {
      return demand.seeker.Place(view_, option).has_value();
    });
  };
  for (const Reserved& r : reserved_) view_.Release(*r.job->shape, r.reservation.placement);
  for (Demand& demand : demands_) {
    if (demand.is_hopeless) continue;
    demand.is_hopeless = demand.waiting == 0 || (!is_patient(demand) && !fits(demand));
  }
  for (const Reserved& r : reserved_) view_.Take(*r.job->shape, r.reservation.placement);
  return std::ranges::all_of(demands_, &Demand::is_hopeless);
}

Pass::Rank Pass::RankOf(const Demand& demand, const Queue::Owner& owner, Queue::Place place) {
  const Account& account = AccountOf(owner.queue);
  return {!IsWithin(account, demand.seeker), -account.Capped(owner.priority), UsageOf(owner.user),
          place};
}

}  // namespace muster::scheduler

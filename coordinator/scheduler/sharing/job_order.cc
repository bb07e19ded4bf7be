#include "coordinator/scheduler/sharing/job_order.h"

#include <algorithm>

namespace muster::scheduler {
namespace {

// Whether a job would be within the guarantee on some of the devices that suit it. Guarantees are
// of GPUs, so a CPU job is within none, unless there are no queues.
bool IsGuaranteed(const QueueQuota& quota, const Placer& placer) {
  const int gpus = placer.shape().gpus;
  if (gpus == 0) return quota.rules().total.guaranteed == kUnlimited;
  return placer.AnyOption([&](const Option& o) { return quota.Guarantees(o.classes, gpus); });
}

// The first job of a line. Heaps of these have the foremost on top.
struct Head {
  bool borrows;
  int minus_own_priority;
  Queue::Place place;
  const Queue::Lines* lines;
  // Until it is expanded it has no demand, and stands for its owner's heads from `at` to `end`.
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
// looked at until the best standing that it could have comes up.
struct UserLines {
  const QueueQuota* quota;
  const double* usage;
  Standing standing;
  absl::InlinedVector<Head, 1> heads;
  size_t expanded = 0;

  void Push(const Head& head) {
    heads.push_back(head);
    std::push_heap(heads.begin(), heads.end());
  }

  Head Pop() {
    std::pop_heap(heads.begin(), heads.end());
    const Head head = heads.back();
    heads.pop_back();
    return head;
  }

  // Looks at the foremost head, and adds one that stands for those behind it.
  void Expand(Demands& demands) {
    Head rest = heads.front();
    heads.front().demand = &demands.Of(rest.at->second);
    rest.at = std::find_if(std::next(rest.at), rest.end,
                           [&](const auto& head) { return !demands.IsHopeless(head.second); });
    if (rest.at == rest.end) return;
    rest.place = rest.at->first;
    Push(rest);
  }

  // Brings the standing up to date. Returns whether a line is left, and the cycle may go on.
  bool Refresh(Draft& draft, Demands& demands, size_t depth) {
    // An elastic job gets what all the others leave, so all must be tried.
    if (draft.has_elastic_start()) depth = kUnlimited;
    while (!heads.empty()) {
      if (heads.front().demand == nullptr) {
        // One shape makes many lines if, say, each job has a time limit of its own.
        draft.decisions.is_partial |= demands.size() > depth || ++expanded > 4 * depth;
        if (draft.decisions.is_partial) return false;
        Expand(demands);
      }
      const Head& top = heads.front();
      if (!top.demand->is_hopeless && (top.borrows || IsGuaranteed(*quota, top.demand->placer))) {
        standing = {top.borrows, standing.minus_priority, *usage, top.place};
        return true;
      }
      Head head = Pop();
      head.borrows = true;
      if (!head.demand->is_hopeless) Push(head);
    }
    return false;
  }
};

std::vector<UserLines> GroupByUser(Draft& draft) {
  std::vector<UserLines> all;
  all.reserve(draft.queue.by_owner().size());
  auto heads = draft.queue.heads().begin();
  const Queue::Owner* previous = nullptr;
  for (const auto& [owner, lines] : draft.queue.by_owner()) {
    const bool is_same_queue = previous != nullptr && previous->queue == owner.queue;
    const bool is_same_user = previous != nullptr && previous->user == owner.user;
    previous = &owner;
    const QueueQuota* quota = is_same_queue ? all.back().quota : &draft.QuotaOf(owner.queue);
    const double* usage = is_same_user ? all.back().usage : &draft.UsageOf(owner.user);
    const Priority priority = quota->rules().PriorityOf(owner.priority, owner.by_plain_user);
    const bool borrows = !quota->HasGuaranteeLeft();
    if (!is_same_queue || !is_same_user || all.back().standing.minus_priority != -priority.shared) {
      all.push_back({quota, usage, {borrows, -priority.shared, *usage}});
    }
    UserLines& user = all.back();
    const Queue::Heads& firsts = (heads++)->second;
    user.Push(
        {borrows, -priority.own, firsts.begin()->first, &lines, firsts.begin(), firsts.end()});
    user.standing.place = user.heads.front().place;
  }
  return all;
}

}  // namespace

Standing StandingOf(Draft& draft, const Demand& demand, const Queue::Owner& owner,
                    Queue::Place place) {
  const QueueQuota& quota = draft.QuotaOf(owner.queue);
  const Priority priority = quota.rules().PriorityOf(owner.priority, owner.by_plain_user);
  return {!IsGuaranteed(quota, demand.placer), -priority.shared, draft.UsageOf(owner.user), place};
}

void ServeInOrder(Draft& draft, Demands& demands, size_t depth,
                  absl::FunctionRef<TurnResult(const Job&, Demand&)> serve) {
  std::vector<UserLines> all = GroupByUser(draft);
  std::vector<UserLines*> heap;
  heap.reserve(all.size());
  for (UserLines& user : all) heap.push_back(&user);
  const auto is_behind = [](UserLines* a, UserLines* b) { return b->standing < a->standing; };
  std::ranges::make_heap(heap, is_behind);
  while (!heap.empty() && !draft.decisions.is_partial) {
    std::ranges::pop_heap(heap, is_behind);
    UserLines& user = *heap.back();
    // Starts since it went on the heap may have used up its queue's guarantee or its fair share.
    const Standing earlier = user.standing;
    if (user.Refresh(draft, demands, depth) && user.standing <= earlier) {
      Head head = user.Pop();
      const Job& job = *draft.queue.Find(head.place.second);
      const TurnResult result = serve(job, *head.demand);
      if (result == TurnResult::kAllBlocked) return;
      if (result == TurnResult::kServed) {
        --head.demand->waiting;
        if (head.line == nullptr) head.line = &head.lines->at(Queue::KindOf(job));
        if (const auto next = head.line->upper_bound(head.place); next != head.line->end()) {
          head.place = *next;
          user.Push(head);
        }
      }
    }
    if (user.Refresh(draft, demands, depth)) {
      std::ranges::push_heap(heap, is_behind);
    } else {
      heap.pop_back();
    }
  }
}

}  // namespace muster::scheduler

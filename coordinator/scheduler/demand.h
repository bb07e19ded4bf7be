// What a cycle has found out about the waiting shapes, so that it searches for nothing twice.
#pragma once

#include <deque>
#include <vector>

#include "coordinator/scheduler/draft.h"

namespace muster::scheduler {

struct Demand {
  Demand(const Fleet& fleet, const Shape& shape, int jobs = 1)
      : placer(fleet, shape),
        waiting(jobs),
        is_full(placer.options().size()),
        is_full_if_yielding(is_full) {}

  Placer placer;
  int waiting;
  bool is_hopeless = false;  // None of its jobs can start or preempt in the rest of the cycle.
  absl::InlinedVector<bool, 8> is_full;  // By option. Free devices only dwindle within a cycle.
  absl::InlinedVector<bool, 8> is_full_if_yielding;
  std::vector<const Job*> failed_preemptors;
};

// Not thread-safe. The draft must outlive it.
class Demands {
 public:
  explicit Demands(Draft& draft);

  // The shape must be the queue's own copy. The result is made on first use, and stays valid.
  Demand& Of(const Shape* shape);
  // Only with all of them at hand can MarkHopeless end a cycle early.
  void AddAll() {
    for (const auto& [shape, of_shape] : draft_.queue.shapes()) Add(of_shape);
  }
  size_t size() const { return demands_.size(); }

  bool IsHopeless(const Shape* shape) const {
    const auto found = by_shape_.find(shape);
    return found != by_shape_.end() && found->second->is_hopeless;
  }
  // Judges by the draft's view. Returns whether every waiting shape is hopeless.
  bool MarkHopeless();
  // How many more running jobs the searches for victims on these devices may look at in vain.
  int& SearchBudget(const Option& option) { return budgets_[option.classes.front()]; }

  // Whether a blocked job could use the class, which is then not spare.
  bool IsAwaited(ClassId id) const { return is_awaited_[id]; }
  bool IsAnyAwaited(const ClassSet& classes) const {
    return std::ranges::any_of(classes, [&](ClassId id) { return is_awaited_[id]; });
  }
  void MarkAwaited(ClassId id) { is_awaited_[id] = true; }
  // Whether the option's cards should be left to jobs that would use their bf16.
  bool IsBf16Wanted(const Job& job, const Option& option);

 private:
  Demand& Add(const Queue::OfShape& of_shape);
  bool IsAwaitedForBf16(ClassId id);

  Draft& draft_;
  std::deque<Demand> demands_;
  absl::flat_hash_map<const Shape*, Demand*> by_shape_;
  // The rest is by class.
  std::vector<int> budgets_;
  std::vector<bool> is_awaited_;
  // The shapes before this one have no job that waits for the class to run it in bf16.
  std::vector<std::map<Shape, Queue::OfShape>::const_iterator> bf16_cursors_;
};

}  // namespace muster::scheduler

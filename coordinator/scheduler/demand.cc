#include "coordinator/scheduler/demand.h"

#include <algorithm>

namespace muster::scheduler {

// Bounds a cycle on a huge cluster.
constexpr int kSearchBudget = 4000;

Demands::Demands(Draft& draft)
    : draft_(draft),
      budgets_(draft.fleet.class_count(), kSearchBudget),
      is_awaited_(draft.fleet.class_count()),
      bf16_cursors_(draft.fleet.class_count(), draft.queue.shapes().begin()) {}

Demand& Demands::Add(const Queue::OfShape& of_shape) {
  Demand& demand = demands_.emplace_back(draft_.fleet, *of_shape.shape, of_shape.jobs);
  by_shape_[of_shape.shape.get()] = &demand;
  return demand;
}

Demand& Demands::Of(const Shape* shape) {
  const auto found = by_shape_.find(shape);
  return found != by_shape_.end() ? *found->second : Add(draft_.queue.shapes().at(*shape));
}

bool Demands::MarkHopeless() {
  for (Demand& demand : demands_) {
    if (demand.is_hopeless) continue;
    Placer& placer = demand.placer;
    const auto may_search = [&](const Option& o) {
      return SearchBudget(o) > 0 && placer.IsPossible(o);
    };
    const auto fits = [&](const Option& o) { return placer.Place(draft_.view, o).has_value(); };
    demand.is_hopeless =
        demand.waiting == 0 || (!placer.AnyOption(may_search) && !placer.AnyOption(fits));
  }
  return size() == draft_.queue.shapes().size() &&
         std::ranges::all_of(demands_, &Demand::is_hopeless);
}

bool Demands::IsBf16Wanted(const Job& job, const Option& option) {
  // No cards need be kept back from a job that can be taken off them at little cost.
  const bool gives_way = job.info.preemptible && job.info.StopsCheaply() && job.info.moves;
  return (!gives_way && Bf16IsScarce(draft_.view, option.classes)) ||
         std::ranges::any_of(option.classes, [&](ClassId id) { return IsAwaitedForBf16(id); });
}

bool Demands::IsAwaitedForBf16(ClassId id) {
  for (auto& at = bf16_cursors_[id]; at != draft_.queue.shapes().end(); ++at) {
    const Shape& shape = at->first;
    if (shape.precisions.empty() || shape.precisions[0] != Precision::kBf16 ||
        JudgeClass(draft_.fleet.device_class(id), shape, Precision::kBf16) != ObstacleKind::kFits) {
      continue;
    }
    Demand& demand = Of(at->second.shape.get());
    const auto awaits = [&](const Option& option) {
      return option.choice == 0 && option.Has(id) && demand.placer.IsPossible(option);
    };
    if (demand.waiting > 0 && demand.placer.AnyOption(awaits)) return true;
  }
  return false;
}

}  // namespace muster::scheduler

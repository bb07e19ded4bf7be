#include "coordinator/scheduler/waiter.h"

namespace muster::scheduler {

Limit Waiter::LimitOn(const Option& option) const {
  if (!info.preemptible && !quota.MayOptOut(option.classes, shape.gpus)) return Limit::kOptOut;
  const absl::Time falls_back_at = info.waiting_since + info.fallback_after;
  if (option.choice > 0 && info.fallback_after > absl::ZeroDuration() &&
      draft.now < falls_back_at) {
    // There is no point in waiting for a choice that could never be had.
    const auto is_worth_waiting = [&](const Option& better) {
      return better.choice < option.choice && placer.IsPossible(better) &&
             quota.EverAllows(better.classes, shape.gpus, info.preemptible);
    };
    if (info.awaits_pool || placer.AnyOption(is_worth_waiting)) {
      draft.WakeAt(falls_back_at);
      return Limit::kFallback;
    }
  }
  if (quota.OverMaximum(option.classes, shape.gpus, /*once_left=*/false) > 0)
    return Limit::kMaximum;
  const int over = quota.OverUserMaximum(info.user, shape.gpus, /*once_left=*/false);
  return over > 0 ? Limit::kUserMaximum : Limit::kNone;
}

std::optional<Placement> Waiter::PlaceOnFree(const Option& option) const {
  bool& is_full = (is_yielding ? demand.is_full_if_yielding : demand.is_full)[option.index];
  if (is_full) return std::nullopt;
  std::optional<Placement> placement = placer.Place(draft.view, option);
  is_full = !placement;
  if (is_full && draft.fleet.has_one_user_nodes()) {
    draft.view.SeeAsAnyone();
    is_full = !placer.Place(draft.view, option);
    draft.view.SeeAs(info.user);
  }
  return placement;
}

std::optional<Placement> Waiter::Best(Demands& demands, Placer::PlaceOption place) const {
  return placer.Best(
      [&](const Option& o) { return LimitOn(o) == Limit::kNone ? place(o) : std::nullopt; },
      [&](const Option& o) { return demands.IsBf16Wanted(job, o); });
}

}  // namespace muster::scheduler

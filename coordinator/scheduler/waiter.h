// A job at its turn in a cycle, and what its own settings and its queue's quota allow it.
#pragma once

#include <optional>

#include "coordinator/scheduler/demand.h"

namespace muster::scheduler {

// What keeps a job from an option, whatever is free. The first that applies counts.
enum class Limit { kOptOut, kFallback, kMaximum, kUserMaximum, kNone };

struct Waiter {
  Draft& draft;
  const Job& job;
  Demand& demand;
  const JobInfo& info = job.info;
  const Shape& shape = *job.shape;
  Placer& placer = demand.placer;
  QueueQuota& quota = draft.QuotaOf(info.queue);
  bool is_yielding = false;  // The last cycle's reservations of some other jobs are kept from it.

  Limit LimitOn(const Option& option) const;
  // Whether it could start with the option once other jobs have ended.
  bool MayWaitFor(const Option& option) const {
    return LimitOn(option) == Limit::kNone && placer.IsPossible(option);
  }
  // Whether some option on which it has no limit fits in the view.
  bool FitsIn(const FleetView& view) const {
    return placer.AnyOption(
        [&](const Option& o) { return LimitOn(o) == Limit::kNone && placer.Place(view, o); });
  }
  std::optional<Placement> PlaceOnFree(const Option& option) const;
  // The best of what `place` finds for the options on which it has no limit.
  std::optional<Placement> Best(Demands& demands, Placer::PlaceOption place) const;

  // If it started now.
  absl::Time Deadline() const {
    const absl::Duration limit = std::min(info.time_limit, quota.rules().time_limit);
    return draft.now + std::max(limit - info.ran, absl::Seconds(1));
  }
  Start StartOn(Placement placement, int64_t backfills = kNoJob) const {
    return {info.job_id, std::move(placement), info.sequence, Deadline(), backfills};
  }
};

}  // namespace muster::scheduler

#include "coordinator/scheduler/sharing/preemption/nominations.h"

#include <algorithm>

#include "coordinator/scheduler/waiter.h"

namespace muster::scheduler {
namespace {

// Whether the devices would not take the job even with the leaving jobs gone.
bool HasLapsed(Draft& draft, const Job& job, const Placement& placement) {
  const Shape& shape = *job.shape;
  FleetView& view = draft.view;
  if (std::ranges::count(shape.precisions, placement.precision) == 0) return true;
  // A node can come back with fewer cards.
  if (GpusOf(placement) < job.LeastGpus()) return true;
  SoftwareJudge software(draft.fleet, shape, /*idle=*/false);
  std::vector<const RunningJob*> leaving;
  for (const Share& share : placement.shares) {
    const Node& node = view.node(share.node);
    const auto suits = [&](ClassId id) {
      return JudgeClass(draft.fleet.device_class(id), shape, placement.precision) ==
                 ObstacleKind::kFits &&
             software.Against(node, id) == nullptr;
    };
    const auto gpu_suits = [&](int gpu) {
      return gpu < std::ssize(node.gpus) && suits(node.gpus[gpu].device_class);
    };
    if (!HasLabels(node, shape) || !std::ranges::all_of(share.gpus, gpu_suits) ||
        (share.gpus.empty() && !suits(node.cpu_class))) {
      return true;
    }
    for (const int64_t sequence : draft.running.On(share.node)) {
      const RunningJob* other = draft.running.Find(sequence);
      if (draft.IsLeaving(*other) && std::ranges::count(leaving, other) == 0)
        leaving.push_back(other);
    }
  }
  for (const RunningJob* other : leaving) view.Release(*other, other->start.placement);
  view.set_counts_saving(false);
  const bool has_room = view.HasRoom(shape, placement);
  view.set_counts_saving(true);
  for (const RunningJob* other : leaving) view.Take(*other, other->start.placement);
  return !has_room;
}

}  // namespace

absl::flat_hash_set<int64_t> SettleNominations(Draft& draft) {
  absl::flat_hash_set<int64_t> nominees;
  const auto& nominations = draft.running.nominations();
  for (const auto& [sequence, kept] : nominations) draft.Charge(kept.job, kept.start.placement, 1);
  for (const auto& [sequence, kept] : nominations) {
    const Placement& placement = kept.start.placement;
    draft.Charge(kept.job, placement, -1);
    // A job that moves is not in the queue until it has saved.
    const Job* waiting = draft.queue.Find(sequence);
    const Job& job = waiting != nullptr ? *waiting : kept.job;
    const ClassSet classes = ClassSetOf(draft.fleet, placement);
    const auto is_over_maximum = [&](bool once_left) {
      const QueueQuota& quota = draft.QuotaOf(job.info.queue);
      return quota.OverMaximum(job.info.user, classes, GpusOf(placement), once_left) > 0;
    };
    draft.view.SeeAs(job.info.user);
    if (HasLapsed(draft, job, placement) || is_over_maximum(/*once_left=*/true)) {
      draft.decisions.lapsed_nominations.push_back(sequence);
      continue;
    }
    nominees.insert(sequence);
    if (waiting != nullptr && draft.view.HasRoom(*job.shape, placement) &&
        !is_over_maximum(/*once_left=*/false)) {
      Demand demand(draft.fleet, *job.shape);
      draft.Begin(job, Waiter{draft, job, demand}.StartOn(placement, kept.start.backfills));
    } else {
      draft.Nominate(kept.job, placement);
    }
  }
  return nominees;
}

}  // namespace muster::scheduler

#include "coordinator/scheduler/sharing/spare_devices.h"

#include <algorithm>

#include "coordinator/scheduler/placement/locality.h"
#include "coordinator/scheduler/sharing/preemption/rules.h"

namespace muster::scheduler {
namespace {

// A smaller gain in speed is not worth a restart.
constexpr double kLeastSpeedup = 1.25;
constexpr int kSizesTried = 256;
// For this long after a checkpoint, a restart loses next to nothing.
constexpr absl::Duration kFreshCheckpoint = absl::Seconds(2);
// Of each shape on each class, this many jobs that cannot move yet are looked past.
constexpr int kMoversLookedPast = 64;

// The widest place in the job's precision, with its own devices counted as free.
std::optional<Placement> FindWider(Draft& draft, const Demands& demands, const RunningJob& job,
                                   bool is_running) {
  const Fleet& fleet = draft.fleet;
  Shape shape = *job.shape;
  shape.precisions = {job.start.placement.precision};
  double slowest = fleet.speed(job.classes.front().first);
  bool is_mixed = false;
  for (const auto& [id, gpus] : job.classes) {
    slowest = std::min(slowest, fleet.speed(id));
    is_mixed |= fleet.model(id) != fleet.model(job.classes.front().first);
  }
  // One model that holds fewer is no reason to mix.
  if (shape.mix_models == MixModels::kIfNeeded && !is_mixed) shape.mix_models = MixModels::kNever;
  const QueueQuota& quota = draft.QuotaOf(job.info.queue);
  const auto is_open = [&](const Option& o) {
    return !is_running || !demands.IsAnyAwaited(o.classes);
  };
  const auto over_maximum = [&](const Option& option, int gpus) {
    return quota.OverMaximum(job.info.user, option.classes, gpus, /*once_left=*/false);
  };

  draft.view.SeeAs(job.info.user);
  draft.Charge(job, job.start.placement, -1);
  int most = 0;
  shape.gpus = job.info.most_gpus;
  for (const Placer placer(fleet, shape); const Option& option : placer.options()) {
    const int free = std::min(draft.view.FreeDevicesOf(option.classes), shape.gpus);
    if (is_open(option)) most = std::max(most, free - over_maximum(option, free));
  }
  std::optional<Placement> wider;
  const int least = std::max(job.shape->gpus + 1, most - kSizesTried);
  for (shape.gpus = most; shape.gpus >= least && !wider; --shape.gpus) {
    const double gain = is_running && shape.gpus < job.info.most_gpus ? kLeastSpeedup : 1;
    Placer placer(fleet, shape);
    wider = placer.Best([&](const Option& option) {
      const bool is_allowed = over_maximum(option, shape.gpus) == 0 && is_open(option) &&
                              (job.info.preemptible || quota.MayOptOut(option.classes, shape.gpus));
      const bool is_faster = option.speed * shape.gpus >= gain * slowest * job.shape->gpus;
      return is_allowed && is_faster ? placer.Place(draft.view, option) : std::nullopt;
    });
    if (wider) PreferWarmNodes(draft.view, draft.queue, placer, job.info, *wider);
  }
  draft.Charge(job, job.start.placement, 1);
  return wider;
}

void WidenStarts(Draft& draft, const Demands& demands) {
  for (RunningJob& job : draft.started()) {
    if (job.shape->gpus >= job.info.most_gpus) continue;
    std::optional<Placement> wider = FindWider(draft, demands, job, /*is_running=*/false);
    if (!wider) continue;
    draft.Charge(job, job.start.placement, -1);
    draft.Charge(job, *wider, 1);
    job.shape = Resized(job, GpusOf(*wider)).shape;
    job.classes = ClassesOf(draft.fleet, *wider);
    job.start.placement = *std::move(wider);
  }
}

void GrowJobs(Draft& draft, const Demands& demands) {
  for (const int64_t sequence : draft.running.growers()) {
    const RunningJob& job = *draft.running.Find(sequence);
    if (draft.IsLeaving(job) || job.classes.empty()) continue;
    const bool has_just_saved =
        job.saved_at > job.started_at && draft.now - job.saved_at <= kFreshCheckpoint;
    if (!has_just_saved && !job.info.saves) continue;
    const absl::Duration extra = has_just_saved ? absl::ZeroDuration() : draft.policy.min_run;
    if (!draft.IsDue(ProtectedUntil(job, draft.policy) + extra)) continue;
    std::optional<Placement> wider = FindWider(draft, demands, job, /*is_running=*/true);
    if (!wider) continue;
    Start start = job.start;
    start.placement = *std::move(wider);
    draft.Preempt(job, {std::move(start), {{job.info.job_id, sequence, PreemptionReason::kGrow}}});
  }
}

// Running jobs of one shape, in one precision, whose slowest cards are of one class.
struct MoverGroup {
  const Shape* shape;
  Precision precision;
  ClassId slowest;
  const Running::Timeline* jobs;

  // Only an earlier precision is, or faster cards in the same, so a job is never moved back.
  bool IsBetterOffWith(const Option& option, const Fleet& fleet) const {
    const auto choice = std::ranges::find(shape->precisions, precision) - shape->precisions.begin();
    const bool is_faster =
        shape->wants_gpus() && option.speed >= kLeastSpeedup * fleet.speed(slowest);
    return (option.choice < choice || (option.choice == choice && is_faster)) &&
           fleet.device_class(option.classes.front()).simulated <=
               fleet.device_class(slowest).simulated;
  }
};

void MoveGroup(Draft& draft, Demands& demands, const MoverGroup& group, Demand& demand) {
  const auto is_open = [&](const Option& option) {
    return !demand.is_full[option.index] && group.IsBetterOffWith(option, draft.fleet) &&
           !demands.IsAnyAwaited(option.classes);
  };
  int looks = kMoversLookedPast;
  for (const auto& [started_at, sequence] : *group.jobs) {
    if (looks == 0 || !demand.placer.AnyOption(is_open)) break;
    const RunningJob& job = *draft.running.Find(sequence);
    if (draft.IsLeaving(job)) continue;
    const Waiter waiter = {draft, job, demand};
    waiter.quota.Hold(job.info, job.classes, -1);
    draft.view.SeeAs(job.info.user);
    std::optional<Placement> placement = demand.placer.Best([&](const Option& option) {
      const bool is_allowed = is_open(option) && waiter.LimitOn(option) == Limit::kNone &&
                              !(option.wastes_bf16 && demands.IsBf16Wanted(job, option));
      return is_allowed ? waiter.PlaceOnFree(option) : std::nullopt;
    });
    waiter.quota.Hold(job.info, job.classes, 1);
    if (placement && draft.IsDue(ProtectedUntil(job, draft.policy) + draft.policy.min_run)) {
      PreferWarmNodes(draft.view, draft.queue, demand.placer, job.info, *placement);
      draft.Preempt(job, {waiter.StartOn(*std::move(placement)),
                          {{job.info.job_id, sequence, PreemptionReason::kMove}}});
    } else {
      --looks;
    }
  }
}

void MoveJobs(Draft& draft, Demands& demands) {
  int spare = 0;
  for (ClassId id = 0; id < draft.fleet.class_count(); ++id) {
    if (!demands.IsAwaited(id)) spare += draft.view.ByFreeDevices(id).sum();
  }
  std::vector<MoverGroup> groups;
  for (const auto& [shape, movers] : draft.running.movers()) {
    if (spare < std::max(shape.gpus, 1)) continue;
    for (const auto& [key, jobs] : movers) groups.push_back({&shape, key.first, key.second, &jobs});
  }
  // A free card saves the most waiting under a narrow job that has slow ones.
  std::ranges::stable_sort(groups, {}, [&](const MoverGroup& group) {
    return draft.fleet.speed(group.slowest) * group.shape->gpus;
  });
  absl::node_hash_map<const Shape*, Demand> by_shape;
  for (const MoverGroup& group : groups) {
    Demand& demand = by_shape.try_emplace(group.shape, draft.fleet, *group.shape).first->second;
    MoveGroup(draft, demands, group, demand);
  }
}

}  // namespace

void UseSpareDevices(Draft& draft, Demands& demands) {
  WidenStarts(draft, demands);
  GrowJobs(draft, demands);
  MoveJobs(draft, demands);
}

}  // namespace muster::scheduler

// Pass: giving elastic jobs the devices that are left over.
#include <algorithm>

#include "coordinator/scheduler/pass.h"

namespace muster::scheduler {
namespace {

constexpr int kSizesTried = 256;
// For this long after a checkpoint, a restart loses next to nothing.
constexpr absl::Duration kFreshCheckpoint = absl::Seconds(2);

}  // namespace

// The widest place in the job's precision, with its own devices counted as free.
std::optional<Placement> Pass::FindWider(const RunningJob& job, bool is_running) {
  const Fleet& fleet = state_.fleet;
  const Placement& current = job.start.placement;
  Shape shape = *job.shape;
  shape.precisions = {current.precision};
  double slowest = fleet.speed(job.classes.front().first);
  bool is_mixed = false;
  for (const auto& [id, gpus] : job.classes) {
    slowest = std::min(slowest, fleet.speed(id));
    is_mixed |= fleet.model(id) != fleet.model(job.classes.front().first);
  }
  // One model that holds fewer is no reason to mix.
  if (shape.mix_models == MixModels::kIfNeeded && !is_mixed) shape.mix_models = MixModels::kNever;
  const auto is_open = [&](const Option& option) {
    return !is_running ||
           std::ranges::none_of(option.classes, [&](ClassId id) { return is_awaited_[id]; });
  };

  const std::string& user = job.ticket.user;
  view_.SeeAs(user);
  Take(job, current, -1);
  QueueQuota& quota = QuotaOf(job.ticket.queue);
  int most = 0;
  shape.gpus = job.ticket.most_gpus;
  for (const Placer placer(fleet, shape); const Option& option : placer.options()) {
    int free = 0;
    for (const ClassId id : option.classes) free += view_.ByFreeDevices(id).sum();
    free = std::min(free, shape.gpus);
    if (is_open(option))
      most = std::max(most, free - quota.OverMaximum(user, option.classes, free, false));
  }
  std::optional<Placement> wider;
  const int least = std::max(job.shape->gpus + 1, most - kSizesTried);
  for (shape.gpus = most; shape.gpus >= least && !wider; --shape.gpus) {
    const double gain = is_running && shape.gpus < job.ticket.most_gpus ? kLeastSpeedup : 1;
    Placer placer(fleet, shape);
    wider = placer.Best(
        [&](const Option& option) -> std::optional<Placement> {
          const bool is_allowed =
              quota.OverMaximum(user, option.classes, shape.gpus, /*once_left=*/false) == 0 &&
              (job.ticket.preemptible || quota.MayOptOut(option.classes, shape.gpus));
          if (!is_allowed || !is_open(option) ||
              option.speed * shape.gpus < gain * slowest * job.shape->gpus) {
            return std::nullopt;
          }
          return placer.Place(view_, option);
        },
        [](const Option&) { return false; });
  }
  Take(job, current, 1);
  return wider;
}

void Pass::WidenStarts() {
  for (RunningJob& job : started_) {
    if (job.shape->gpus >= job.ticket.most_gpus) continue;
    std::optional<Placement> wider = FindWider(job, /*is_running=*/false);
    if (!wider) continue;
    Take(job, job.start.placement, -1);
    Take(job, *wider, 1);
    job.shape = Resized(job, GpusOf(*wider)).shape;
    job.classes = ClassesOf(state_.fleet, *wider);
    job.start.placement = *std::move(wider);
  }
}

void Pass::GrowJobs() {
  for (const int64_t sequence : state_.running.growers()) {
    const RunningJob& job = *state_.running.Find(sequence);
    if (IsLeaving(job) || job.classes.empty()) continue;
    const bool has_just_saved =
        job.saved_at > job.started_at && now_ - job.saved_at <= kFreshCheckpoint;
    if (!has_just_saved && !job.ticket.saves) continue;
    const absl::Time from =
        ProtectedUntil(job) + (has_just_saved ? absl::ZeroDuration() : state_.policy.min_run);
    WakeAt(from);
    if (from > now_) continue;
    std::optional<Placement> wider = FindWider(job, /*is_running=*/true);
    if (!wider) continue;
    Start start = job.start;
    start.placement = *std::move(wider);
    Commit(job, {std::move(start), {{job.ticket.job_id, sequence, PreemptionReason::kGrow}}});
  }
}

}  // namespace muster::scheduler

// Pass: moving jobs with `repick: when_better` to devices that nobody waits for.
#include <algorithm>

#include "coordinator/scheduler/pass.h"

namespace muster::scheduler {
namespace {

// Of each shape on each class, this many jobs that cannot move yet are looked past.
constexpr int kMoversLookedPast = 64;

}  // namespace

// Every move is to an earlier precision, or to faster cards in the same, so none leads back.
bool Pass::IsBetter(const Option& option, const Shape& shape, Precision precision,
                    ClassId slowest) const {
  const Fleet& fleet = state_.fleet;
  const auto choice = std::ranges::find(shape.precisions, precision) - shape.precisions.begin();
  const bool is_faster = shape.wants_gpus() && option.speed >= kLeastSpeedup * fleet.speed(slowest);
  return (option.choice < choice || (option.choice == choice && is_faster)) &&
         fleet.device_class(option.classes.front()).simulated <=
             fleet.device_class(slowest).simulated &&
         std::ranges::none_of(option.classes, [&](ClassId id) { return is_awaited_[id]; });
}

void Pass::MoveJobs() {
  const Fleet& fleet = state_.fleet;
  int spare = 0;
  for (ClassId id = 0; id < fleet.class_count(); ++id) {
    if (!is_awaited_[id]) spare += view_.ByFreeDevices(id).sum();
  }
  struct Group {
    const Shape* shape;
    Precision precision;
    ClassId slowest;
    const Running::Timeline* jobs;
  };
  std::vector<Group> groups;
  for (const auto& [shape, movers] : state_.running.movers()) {
    if (spare < std::max(shape.gpus, 1)) continue;
    for (const auto& [key, jobs] : movers) groups.push_back({&shape, key.first, key.second, &jobs});
  }
  // A free card saves the most waiting under a narrow job that has slow ones.
  std::ranges::stable_sort(groups, {}, [&](const Group& group) {
    return fleet.speed(group.slowest) * group.shape->gpus;
  });
  absl::node_hash_map<const Shape*, Demand> demands;
  for (const Group& group : groups) {
    Demand& demand = demands.try_emplace(group.shape, fleet, *group.shape, 0).first->second;
    const auto is_open = [&](const Option& option) {
      return !demand.is_full[option.index] &&
             IsBetter(option, *group.shape, group.precision, group.slowest);
    };
    int looks = kMoversLookedPast;
    for (const auto& [started_at, sequence] : *group.jobs) {
      if (looks == 0 || std::ranges::none_of(demand.placer.options(), is_open)) break;
      const RunningJob& job = *state_.running.Find(sequence);
      if (IsLeaving(job)) continue;
      QueueQuota& quota = QuotaOf(job.ticket.queue);
      const Waiter waiter = {job, demand, quota};
      const Held held = {.all = 1, .fixed = job.ticket.preemptible ? 0 : 1};
      quota.Add(job.ticket.user, job.classes, {.all = -held.all, .fixed = -held.fixed});
      view_.SeeAs(job.ticket.user);
      std::optional<Placement> placement = demand.placer.Best(
          [&](const Option& option) -> std::optional<Placement> {
            if (!is_open(option) || BarTo(waiter, option) != Bar::kNone) return std::nullopt;
            if (option.wastes_bf16 && Bf16IsWanted(waiter, option)) return std::nullopt;
            return PlaceOnFree(waiter, option);
          },
          [](const Option&) { return false; });
      quota.Add(job.ticket.user, job.classes, held);
      const absl::Time from = ProtectedUntil(job) + state_.policy.min_run;
      if (placement && from <= now_) {
        Commit(job, {StartOf(waiter, *std::move(placement), kNoJob),
                     {{job.ticket.job_id, sequence, PreemptionReason::kMove}}});
      } else {
        if (placement) WakeAt(from);
        --looks;
      }
    }
  }
}

}  // namespace muster::scheduler

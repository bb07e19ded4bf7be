#include "coordinator/scheduler/simulator/strategy.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::simulator {
namespace {

using scheduler::ClassId;

// The single models on which the job could run, the fastest first.
std::vector<ClassId> ModelsFor(const Cluster& cluster, const SimulatedJob& job) {
  std::vector<ClassId> models;
  for (const scheduler::Option& way : WaysToRun(cluster, job)) {
    if (!way.is_mix) models.push_back(way.classes.front());
  }
  std::ranges::stable_sort(models, {}, [&](ClassId id) { return -cluster.fleet.speed(id); });
  return models;
}

// The same nodes, with every card taken to run everything.
scheduler::Fleet Blinded(const scheduler::Fleet& fleet) {
  scheduler::Fleet blind;
  for (ClassId id = 0; id < fleet.class_count(); ++id) {
    scheduler::DeviceClass device = fleet.device_class(id);
    device.native.fill(true);
    device.speed = fleet.speed(id);
    device.reasons.front() = absl::StrCat(id);  // Keeps apart classes that are now alike.
    blind.AddClass(device);
  }
  for (const scheduler::Node& node : fleet.nodes()) blind.Put(node);
  return blind;
}

}  // namespace

std::string_view Name(Policy policy) {
  constexpr std::string_view kNames[] = {"muster", "blind", "pinned"};
  return kNames[static_cast<int>(policy)];
}

std::string Strategy::Describe() const {
  if (policy == Policy::kMuster) {
    return absl::StrCat(preempts ? "jobs are preemptible" : "no job is preemptible",
                        moves ? ", with `repick: when_better`" : ", and none moves");
  }
  constexpr std::string_view kPinnings[] = {"users pin the fastest model",
                                            "users spread over the models by capacity",
                                            "users pin the model with the shortest queue"};
  const std::string_view placing = policy == Policy::kPinned ? kPinnings[static_cast<int>(pinning)]
                                   : mixes_models ? "the fastest free cards, of mixed models too"
                                                  : "the fastest free cards of one model";
  if (reserve_after == absl::InfiniteDuration()) {
    return absl::StrCat(placing, "; whatever fits backfills");
  }
  return absl::StrCat(
      placing, "; backfill around a reservation",
      reserve_after > absl::ZeroDuration() ? " after " + absl::FormatDuration(reserve_after) : "");
}

std::vector<Strategy> Tunings(Policy baseline) {
  std::vector<Strategy> all;
  for (const absl::Duration wait :
       {absl::InfiniteDuration(), absl::Hours(24), absl::ZeroDuration()}) {
    Strategy strategy = {baseline, false, false, wait};
    if (baseline == Policy::kBlind) {
      for (const bool mixes : {false, true}) all.emplace_back(strategy).mixes_models = mixes;
      continue;
    }
    for (const Pinning pinning : {Pinning::kShortestQueue, Pinning::kBalanced, Pinning::kFastest}) {
      all.emplace_back(strategy).pinning = pinning;
    }
  }
  return all;
}

Submitter::Submitter(const Strategy& strategy, const Cluster& cluster, const Workload& workload)
    : strategy_(strategy), cluster_(cluster), workload_(workload) {
  if (strategy.policy == Policy::kPinned && strategy.pinning == Pinning::kBalanced) BalanceModels();
}

// Each model is as popular as it has room left after the jobs that can go nowhere else.
void Submitter::BalanceModels() {
  const scheduler::Fleet& fleet = cluster_.fleet;
  for (ClassId id = 0; id < fleet.class_count(); ++id) {
    popularity_.push_back(CapacityOf(fleet, id) / CapacityOf(fleet));
  }
  double gpus = 0;
  for (const SimulatedJob& job : workload_.jobs) gpus += job.gpus;
  for (const SimulatedJob& job : workload_.jobs) {
    const std::vector<ClassId> models = ModelsFor(cluster_, job);
    if (models.size() == 1) popularity_[models.front()] -= job.gpus / gpus;
  }
  for (double& share : popularity_) share = std::max(share, 1e-9);
}

scheduler::OwnedState Submitter::EmptyState() const {
  const bool is_blind = strategy_.policy == Policy::kBlind;
  scheduler::OwnedState world = {.fleet = is_blind ? Blinded(cluster_.fleet) : cluster_.fleet,
                                 .policy = cluster_.policy};
  world.running.usage().SetHalfLife(world.policy.half_life, absl::UnixEpoch());
  if (strategy_.policy != Policy::kMuster) world.policy.reserve_after = strategy_.reserve_after;
  if (strategy_.preempts) return world;
  // Without preemption nothing lent could be taken back, so only the maxima remain.
  // Every queue is listed, since only then does a plain user's opt-out always hold.
  for (const SimulatedJob& job : workload_.jobs) world.policy.queues.try_emplace(job.queue);
  for (auto& [name, rules] : world.policy.queues) {
    rules.total.guaranteed = scheduler::kUnlimited;
    for (auto& [pattern, quota] : rules.models) quota.guaranteed = 0;
  }
  return world;
}

ClassId Submitter::Pin(const SimulatedJob& job, const std::vector<ClassId>& models,
                       const scheduler::OwnedState& world) const {
  const scheduler::Fleet& fleet = world.fleet;
  if (strategy_.pinning == Pinning::kBalanced) {
    double left = 0;
    for (const ClassId id : models) left += popularity_[id] * job.whim;
    for (const ClassId id : models) {
      left -= popularity_[id];
      if (left < 0) return id;
    }
  }
  if (strategy_.pinning != Pinning::kShortestQueue) return models.front();
  return *std::ranges::min_element(models, {}, [&](ClassId id) {
    int lacking = job.gpus - fleet.ByFreeDevices(id, /*idle=*/false).sum();
    for (const auto& [shape, lines] : world.queue.shapes()) {
      const bool is_pinned_here =
          !shape.models.empty() && shape.models.front() == fleet.device_class(id).model;
      if (is_pinned_here) lacking += shape.gpus * lines.jobs;
    }
    return std::max(lacking, 0) / CapacityOf(fleet, id);
  });
}

void Submitter::Submit(int index, absl::Time now, scheduler::OwnedState& world) const {
  const SimulatedJob& job = workload_.jobs[index];
  scheduler::Shape shape = job.shape;
  if (strategy_.policy == Policy::kBlind) {
    shape.precisions = {Precision::kBf16};
    if (strategy_.mixes_models) shape.mix_models = MixModels::kAlways;
  } else if (strategy_.policy == Policy::kPinned) {
    // A job that no one model could hold stays unpinned.
    if (const std::vector<ClassId> models = ModelsFor(cluster_, job); !models.empty()) {
      shape.models = {world.fleet.device_class(Pin(job, models, world)).model};
    }
  }
  world.queue.Add(shape, {.priority = job.priority,
                          .sequence = index,
                          .queue = job.queue,
                          .user = job.user,
                          .waiting_since = now,
                          .time_limit = job.time_limit > 0 ? absl::Seconds(job.time_limit)
                                                           : absl::InfiniteDuration(),
                          .preemptible = strategy_.preempts,
                          .resumes = job.saves,
                          .saves = job.saves,
                          .moves = strategy_.moves,
                          .by_plain_user = job.by_plain_user});
}

}  // namespace muster::simulator

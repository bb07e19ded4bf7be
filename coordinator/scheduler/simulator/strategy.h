// The policies that are compared. Each is the one scheduler, told different things.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/scheduler/owned_state.h"
#include "coordinator/scheduler/simulator/workload.h"

namespace muster::simulator {

enum class Policy {
  kMuster,
  kBlind,   // Takes any card for any job. A job that needs bf16 emulates it where it must.
  kPinned,  // Each job's user names one model that runs it natively.
};

inline constexpr Policy kPolicies[] = {Policy::kMuster, Policy::kBlind, Policy::kPinned};

std::string_view Name(Policy policy);

// How users choose a model.
enum class Pinning {
  kFastest,
  kBalanced,       // At random, in the proportions that load the models equally.
  kShortestQueue,  // After a look at the cluster.
};

// A policy with its settings.
struct Strategy {
  Policy policy = Policy::kMuster;
  bool preempts = true;  // These two are for kMuster.
  bool moves = true;
  absl::Duration reserve_after;  // And these for the baselines.
  bool mixes_models = false;
  Pinning pinning = Pinning::kFastest;

  std::string Describe() const;
};

// The settings from which a baseline gets its best.
std::vector<Strategy> Tunings(Policy baseline);

// Submits jobs as a strategy would have it. The arguments must outlive it.
class Submitter {
 public:
  Submitter(const Strategy& strategy, const Cluster& cluster, const Workload& workload);

  // The cluster as the scheduler is to see it. Classes and nodes keep their ids.
  scheduler::OwnedState EmptyState() const;
  void Submit(int index, absl::Time now, scheduler::OwnedState& world) const;

 private:
  void BalanceModels();
  scheduler::ClassId Pin(const SimulatedJob& job, const std::vector<scheduler::ClassId>& models,
                         const scheduler::OwnedState& world) const;

  const Strategy& strategy_;
  const Cluster& cluster_;
  const Workload& workload_;
  std::vector<double> popularity_;  // By class, among the jobs that have a choice.
};

}  // namespace muster::simulator

#include "coordinator/core/describe/plans.h"

#include "coordinator/core/scheduling/trainer_memory.h"

namespace muster {

v1::PlanJobResponse PlanFor(const Cluster& cluster, JobRecord job) {
  job.set_sequence(cluster.jobs().last_sequence() + 1);
  const auto [shape, info] = cluster.dispatcher().AsWaiting(job, cluster.now());
  const scheduler::Forecast forecast =
      Preview(cluster.scheduler_state(), *shape, info, cluster.now());
  v1::PlanJobResponse plan;
  if (std::optional<v1::Explanation> hold = cluster.holds().Explain(job, cluster.now())) {
    *plan.mutable_explanation() = *std::move(hold);
  } else if (forecast.wait != Wait::kNone) {
    *plan.mutable_explanation() = cluster.wait_reasons().Explain(*shape, forecast);
  }
  plan.set_starts_now(!plan.has_explanation());
  const std::optional<scheduler::Placement> placement =
      forecast.wait == Wait::kNone || forecast.wait == Wait::kEvicting
          ? forecast.placement
          : FindPlacement(scheduler::FleetView::Idle(cluster.nodes().fleet()), *shape);
  if (!placement) return plan;
  *plan.mutable_placement() = cluster.dispatcher().WithDevices(*placement, *shape);
  int64_t bytes_per_rank = INT64_MAX;
  for (const v1::NodeShare& share : plan.placement().nodes()) {
    const v1::Node& node = cluster.nodes().At(share.node()).record.node();
    bytes_per_rank = std::min(bytes_per_rank, BytesPerRank(job.spec(), share, node));
  }
  if (const auto memory = PlanTrainerMemory(job.spec(), plan.placement(), bytes_per_rank)) {
    *plan.mutable_memory_plan() = *memory;
  }
  return plan;
}

v1::Explanation ExplainWaiting(const Cluster& cluster, const JobRecord& job) {
  if (auto hold = cluster.holds().Explain(job, cluster.now())) return *std::move(hold);
  const scheduler::State state = cluster.scheduler_state();
  scheduler::Forecast forecast = ForecastFor(state, job.sequence(), cluster.now());
  if (forecast.wait == Wait::kNone) {
    forecast.wait = Wait::kBusy;
    forecast.reason = "it is about to start";
  }
  if (forecast.wait == Wait::kEvicting && forecast.victims.empty()) {
    std::set<int64_t> in_the_way;
    for (const scheduler::Share& share : forecast.placement->shares) {
      in_the_way.insert(state.running.On(share.node).begin(), state.running.On(share.node).end());
    }
    for (const int64_t sequence : in_the_way) {
      const std::string& id = state.running.Find(sequence)->info.job_id;
      if (LastAttempt(*cluster.FindJob(id)).preempted_for() == job.id()) {
        forecast.victims.push_back({id, sequence});
      }
    }
  }
  return cluster.wait_reasons().Explain(*state.queue.Find(job.sequence())->shape, forecast);
}

}  // namespace muster

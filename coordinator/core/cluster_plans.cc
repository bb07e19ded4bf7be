// Cluster: what would become of a job, and why one waits.
#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/jobs/explanation.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/cluster.h"
#include "coordinator/core/hardware.h"
#include "coordinator/core/trainer_memory.h"

namespace muster {
namespace {

using scheduler::Wait;

constexpr size_t kMaxJobsNamed = 100;
constexpr size_t kMaxNodesCountedAfresh = 256;
constexpr absl::Duration kSummaryLifetimePerNode = absl::Milliseconds(2);

void SetWait(const scheduler::Shape& shape, const scheduler::Forecast& forecast,
             const std::vector<scheduler::NodePool>& pools, v1::Explanation& explanation) {
  explanation.set_wait(Name(forecast.wait));
  explanation.set_reason(forecast.reason);
  if (forecast.wait != Wait::kHardware) return;
  if (const scheduler::NodePool* pool = FindPool(pools, shape)) {
    explanation.set_wait("pool");
    explanation.set_reason(absl::StrCat("it waits for pool ", pool->name, " to grow"));
  }
}

}  // namespace

v1::Explanation Cluster::Explain(const scheduler::Shape& shape,
                                 const scheduler::Forecast& forecast) const {
  scheduler::FleetView view = scheduler::FleetView::AsItIs(fleet_);
  view.SeeAs(forecast.user);
  v1::Explanation explanation =
      Describe(forecast.wait == Wait::kHardware ? scheduler::Explain(view, shape)
                                                : ExplainBriefly(view, shape));
  SetWait(shape, forecast, options_.pools, explanation);
  explanation.set_place(forecast.place);
  // Only the forecast knows what the sharing rules would allow.
  if (forecast.wait != Wait::kHardware)
    explanation.set_hint(Printable(forecast.hint.substr(0, 300)));
  if (forecast.start) *explanation.mutable_estimated_start() = ToProto(*forecast.start);
  for (const auto& victim : forecast.victims | std::views::take(kMaxJobsNamed)) {
    explanation.add_preempted_job_ids(victim.job_id);
  }
  if (forecast.wait != Wait::kHardware && forecast.wait != Wait::kBusy) {
    // Devices that fit are not what stands in its way, and would read as if they were.
    for (v1::Obstacle& obstacle : *explanation.mutable_obstacles()) {
      if (obstacle.cause() == "fits") obstacle.set_reason("is free, and would suit it");
    }
  }
  if (forecast.blockers) {
    for (const std::string& id : forecast.blockers->job_ids | std::views::take(kMaxJobsNamed)) {
      explanation.add_blocking_job_ids(id);
    }
  }
  return explanation;
}

std::string Cluster::SummarizeWait(const scheduler::Shape& shape,
                                   const scheduler::Forecast& forecast) const {
  if (forecast.blockers || (forecast.wait != Wait::kHardware && forecast.wait != Wait::kBusy)) {
    return forecast.reason;
  }
  if (nodes_.size() <= kMaxNodesCountedAfresh ||
      now_ - summaries_since_ > kSummaryLifetimePerNode * nodes_.size()) {
    summaries_.clear();
    summaries_since_ = now_;
  }
  const auto [summary, is_new] = summaries_.try_emplace({shape, forecast.wait});
  if (is_new) {
    v1::Explanation explanation =
        Describe(ExplainBriefly(scheduler::FleetView::AsItIs(fleet_), shape));
    SetWait(shape, forecast, options_.pools, explanation);
    summary->second = SummarizeExplanation(explanation);
  }
  return summary->second;
}

v1::Explanation Cluster::ExplainWaiting(const JobRecord& job) const {
  if (std::optional<v1::Explanation> hold = WhyHeld(job)) return *std::move(hold);
  const scheduler::Shape& shape = *queue_.Find(job.sequence())->shape;
  scheduler::Forecast forecast = Foresee(scheduler_state(), job.sequence(), now_);
  if (forecast.wait == Wait::kNone) {
    forecast.wait = Wait::kBusy;
    forecast.reason = "it is about to start";
  }
  if (forecast.wait == Wait::kEvicting && forecast.victims.empty()) {
    std::set<int64_t> leavers;
    for (const scheduler::Share& share : forecast.placement->shares) {
      leavers.insert(running_.On(share.node).begin(), running_.On(share.node).end());
    }
    for (const int64_t sequence : leavers) {
      const std::string& id = running_.Find(sequence)->ticket.job_id;
      const std::string& why = LastAttempt(jobs_.at(id).record).displaced_reason();
      if (why.find(job.id()) != std::string::npos) forecast.victims.push_back({id, sequence});
    }
  }
  return Explain(shape, forecast);
}

v1::PlanJobResponse Cluster::Plan(JobRecord job) const {
  job.set_sequence(last_job_sequence_ + 1);
  const auto [shape, ticket] = AsWaiting(job, now_);
  const scheduler::Forecast forecast = Preview(scheduler_state(), *shape, ticket, now_);
  v1::PlanJobResponse plan;
  if (std::optional<v1::Explanation> hold = WhyHeld(job)) {
    *plan.mutable_explanation() = *std::move(hold);
  } else if (forecast.wait != Wait::kNone) {
    *plan.mutable_explanation() = Explain(*shape, forecast);
  }
  plan.set_starts_now(!plan.has_explanation());
  const std::optional<scheduler::Placement> placement =
      forecast.wait == Wait::kNone || forecast.wait == Wait::kEvicting
          ? forecast.placement
          : FindPlacement(scheduler::FleetView::Idle(fleet_), *shape);
  if (!placement) return plan;
  *plan.mutable_placement() = WithDevices(*placement, *shape);
  int64_t bytes_per_rank = INT64_MAX;
  for (const v1::NodeShare& share : plan.placement().nodes()) {
    const v1::Node& node = nodes_.at(share.node()).record.node();
    bytes_per_rank = std::min(bytes_per_rank, BytesPerRank(job.spec(), share, node));
  }
  if (const auto memory = PlanTrainerMemory(job.spec(), plan.placement(), bytes_per_rank)) {
    *plan.mutable_memory_plan() = *memory;
  }
  return plan;
}

}  // namespace muster

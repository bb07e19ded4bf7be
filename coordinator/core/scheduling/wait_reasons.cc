#include "coordinator/core/scheduling/wait_reasons.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/jobs/explanation.h"
#include "common/rpc/time.h"
#include "coordinator/core/scheduling/hardware.h"

namespace muster {
namespace {

constexpr size_t kMaxJobsNamed = 100;
constexpr size_t kMaxNodesCountedAfresh = 256;
constexpr absl::Duration kSummaryLifetimePerNode = absl::Milliseconds(2);

bool LacksDevices(const scheduler::Forecast& forecast) {
  return forecast.wait == Wait::kHardware || forecast.wait == Wait::kBusy;
}

}  // namespace

void WaitReasons::SetWait(const scheduler::Shape& shape, const scheduler::Forecast& forecast,
                          v1::Explanation& explanation) const {
  explanation.set_wait(Name(forecast.wait));
  explanation.set_reason(forecast.reason);
  if (forecast.wait != Wait::kHardware) return;
  if (const scheduler::NodePool* pool = FindPool(options_.pools, shape)) {
    explanation.set_wait(Name(Wait::kPool));
    explanation.set_reason(absl::StrCat("it waits for pool ", pool->name, " to grow"));
  }
}

v1::Explanation WaitReasons::Explain(const scheduler::Shape& shape,
                                     const scheduler::Forecast& forecast) const {
  const bool lacks_hardware = forecast.wait == Wait::kHardware;
  scheduler::FleetView view = scheduler::FleetView::AsItIs(fleet_);
  view.SeeAs(forecast.user);
  scheduler::Explanation counted =
      lacks_hardware ? scheduler::Explain(view, shape) : ExplainBriefly(view, shape);
  // Only the forecast knows what the sharing rules would allow.
  if (!lacks_hardware) counted.hint = forecast.hint;
  for (auto& obstacle : counted.obstacles) {
    // Devices that fit are not what stands in its way, and would read as if they were.
    if (obstacle.cause == ObstacleKind::kFits && !LacksDevices(forecast)) {
      obstacle.reason = "is free, and would suit it";
    }
  }
  v1::Explanation explanation = Describe(counted);
  SetWait(shape, forecast, explanation);
  explanation.set_place(forecast.place);
  if (forecast.start) *explanation.mutable_estimated_start() = ToProto(*forecast.start);
  for (const auto& victim : forecast.victims | std::views::take(kMaxJobsNamed)) {
    explanation.add_preempted_job_ids(victim.job_id);
  }
  if (forecast.blockers) {
    for (const std::string& id : forecast.blockers->job_ids | std::views::take(kMaxJobsNamed)) {
      explanation.add_blocking_job_ids(id);
    }
  }
  return explanation;
}

std::string WaitReasons::Summarize(const scheduler::Shape& shape,
                                   const scheduler::Forecast& forecast, absl::Time now) const {
  if (forecast.blockers || !LacksDevices(forecast)) return forecast.reason;
  const size_t nodes = fleet_.nodes().size();
  if (nodes <= kMaxNodesCountedAfresh || now - summaries_since_ > kSummaryLifetimePerNode * nodes) {
    summaries_.clear();
    summaries_since_ = now;
  }
  const auto [summary, is_new] = summaries_.try_emplace({shape, forecast.wait});
  if (is_new) {
    v1::Explanation explanation =
        Describe(ExplainBriefly(scheduler::FleetView::AsItIs(fleet_), shape));
    SetWait(shape, forecast, explanation);
    summary->second = SummarizeExplanation(explanation);
  }
  return summary->second;
}

}  // namespace muster

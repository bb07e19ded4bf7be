#include "coordinator/views/views.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/jobs/explanation.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/views/phrases.h"

namespace muster::views {
namespace {

bool IsPreempting(const v1::Explanation& explanation) {
  return WaitOf(explanation) == Wait::kEvicting;
}

// With what the scheduler foresees before the hint. No final line end.
std::string DescribeWait(v1::Explanation explanation, const v1::Audience& audience,
                         absl::Time now) {
  const std::string hint = std::exchange(*explanation.mutable_hint(), "");
  std::string text = FormatExplanation(explanation);
  if (!explanation.reason().empty() && !LeadsWithReason(explanation)) {
    text += "\nreason: " + explanation.reason();
  }
  if (explanation.place() > 0) {
    absl::StrAppend(&text, "\nplace in line: ", explanation.place(),
                    ", among the jobs that wait for the same devices");
  }
  if (!explanation.preempted_job_ids().empty()) {
    text += "\npreempts: " + SomeJobs(explanation.preempted_job_ids());
  }
  if (explanation.has_estimated_start()) {
    const absl::Duration left = FromProto(explanation.estimated_start()) - now;
    text += "\nestimated start: ";
    if (left >= absl::Seconds(1)) {
      absl::StrAppend(&text, "in ", FormatElapsed(left), ", at ",
                      TimeFor(audience, explanation.estimated_start()),
                      ", if jobs run to their time limits and no others come");
    } else {
      text += IsPreempting(explanation) ? "once those jobs have saved" : "any moment now";
    }
  }
  return hint.empty() ? text : absl::StrCat(text, "\nhint: ", hint);
}

std::string DescribeWhy(const v1::ExplainJobResponse& response, const v1::Audience& audience,
                        absl::Time now) {
  const v1::Job& job = response.job();
  if (HasEnded(job)) return DescribeEnding(job);
  if (response.has_explanation() || job.attempts().empty()) {
    const std::string why = DescribeWait(response.explanation(), audience, now);
    return absl::StrCat(Title(job), " is waiting: ", why.empty() ? job.state_reason() : why);
  }
  return absl::StrCat(Title(job), " is running ",
                      DescribePlacement(job.attempts().rbegin()->placement()),
                      job.state_reason().empty() ? "" : "; ", job.state_reason());
}

std::string RanksOf(const v1::NodeShare& share) {
  if (share.ranks() == 1) return absl::StrCat(share.first_rank());
  return absl::StrCat(share.first_rank(), "-", share.first_rank() + share.ranks() - 1);
}

std::string DescribeMemory(const v1::PlanJobResponse& plan) {
  if (!plan.has_memory_plan()) return "";
  std::string text;
  const v1::TrainerMemoryPlan& memory = plan.memory_plan();
  absl::StrAppend(&text, "Each rank would take about ", FormatBytes(memory.device_bytes()), " of ",
                  FormatBytes(memory.available_bytes()), ", with micro-batches of ",
                  memory.micro_batch_size(),
                  memory.gradient_checkpointing() ? ", gradient checkpointing" : "",
                  memory.shard_optimizer() ? ", a sharded optimizer" : "",
                  memory.offload_optimizer() ? ", the optimizer in host memory" : "");
  if (memory.host_bytes() > 0)
    absl::StrAppend(&text, "; and ", FormatBytes(memory.host_bytes()), " beside the GPU");
  return text + ".\n";
}

}  // namespace

v1::Printout Why(const v1::ExplainJobResponse& why, const v1::Audience& audience, absl::Time now) {
  v1::Printout printout;
  AddText(DescribeWhy(why, audience, now) + "\n", printout);
  return printout;
}

v1::Printout Plan(const v1::PlanJobResponse& plan, const v1::Audience& audience, absl::Time now) {
  v1::Printout printout;
  for (const std::string& note : plan.notes()) AddRemark(note, printout);
  if (!plan.starts_now()) {
    AddText("It would wait: " + DescribeWait(plan.explanation(), audience, now) + "\n", printout);
  }
  if (!plan.has_placement()) return printout;
  const v1::Placement& placement = plan.placement();
  AddText(absl::StrCat(plan.starts_now()                  ? "It would start now"
                       : IsPreempting(plan.explanation()) ? "It would then start"
                                                          : "On an idle cluster it would run",
                       " in ", placement.precision(), " (", placement.precision_reason(), ").\n"),
          printout);
  std::vector<TableRow> rows = {Heading({"NODE", "RANKS", "HARDWARE"})};
  for (const v1::NodeShare& share : placement.nodes()) {
    rows.push_back(
        {{NodeName(share.node(), share.simulated())}, {RanksOf(share)}, {share.hardware()}});
  }
  AddTable(rows, printout);
  AddText(DescribeMemory(plan), printout);
  return printout;
}

v1::Printout Submission(const v1::SubmitJobResponse& submitted) {
  v1::Printout printout;
  for (const std::string& note : submitted.notes()) AddRemark(note, printout);
  const v1::Job& job = submitted.job();
  if (job.has_sweep()) {
    AddRemark(SweepTitle(job.sweep()) + " has " + Count(submitted.sweep_job_ids_size(), "job"),
              printout);
  }
  if (StateOf(job) == JobState::kPending) {
    AddRemark(absl::StrCat(job.has_sweep() ? "its first" : "the",
                           " job is waiting: ", job.state_reason()),
              printout);
  }
  AddText((job.has_sweep() ? job.sweep().id() : job.id()) + "\n", printout);
  return printout;
}

}  // namespace muster::views

#include "cli/job/flags.h"
#include "cli/job/submit.h"
#include "cli/local/private_run.h"

namespace muster::cli {
namespace {

struct PlanArguments {
  JobArguments job;
  Format format = Format::kText;
};

absl::StatusOr<v1::PlanJobResponse> PlanOnCluster(const JobArguments& job,
                                                  const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const v1::ParseJobRequest request, ReadJobRequest(job));
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(JobInput input, ParseJob(client, request, job, Runs::kOnCluster));
  RETURN_IF_ERROR(CheckFiles(client, input));
  return client.Plan(input.spec, job.wait_for_hardware, ThisUser());
}

Result Plan(const PlanArguments& arguments, const ClusterConfig& cluster) {
  absl::StatusOr<v1::PlanJobResponse> plan =
      cluster.Exists() ? PlanOnCluster(arguments.job, cluster) : PlanPrivately(arguments.job);
  RETURN_IF_ERROR(BlamingTheJob(plan.status()));
  if (arguments.format == Format::kText) return Print(plan->printout());
  for (Text note : plan->notes()) Say(note);
  plan->clear_printout();
  return Print(ToJson(*plan));
}

}  // namespace

Command PlanCommand() {
  const auto to = std::make_shared<PlanArguments>();
  return {.name = "plan",
          .summary = "Say where a job would run, in which precision and why",
          .details =
              "Nothing is uploaded or queued. If the job would wait, it says why. For the built-in "
              "trainer, it also estimates how much memory each rank would take.",
          .example = "muster plan --gpus 4 -- python train.py",
          .parameters = NewJobFlags(to->job, {OutputFlag(to->format)}),
          .after_dashes = CommandWords(to->job.command),
          .run = Bind(Plan, to)};
}

}  // namespace muster::cli

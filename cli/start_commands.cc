// The commands that take a new job.
#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/job_input.h"
#include "cli/private_run.h"
#include "cli/views.h"
#include "common/status/macros.h"

namespace muster::cli {
namespace {

struct ReadyJob {
  Client client;
  v1::JobSpec spec;
};

absl::StatusOr<ReadyJob> UploadJob(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::ParseJobRequest request, ReadJobRequest(arguments.new_job));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(JobInput input, ParseJob(client, request, arguments.new_job));
  // A refusal should come before the upload; but a repeated request must get its first answer.
  if (arguments.new_job.request_id.empty()) {
    RETURN_IF_ERROR(client.Plan(input.spec, arguments.new_job.wait_for_hardware).status());
  }
  ASSIGN_OR_RETURN(LocalFiles files, GatherFiles(input));
  if (!files.empty()) {
    ASSIGN_OR_RETURN(*input.spec.mutable_workdir()->mutable_tree(), client.Upload(files));
  }
  return ReadyJob{client, std::move(input.spec)};
}

absl::StatusOr<v1::Job> SubmitJob(const ReadyJob& ready, const JobArguments& arguments) {
  ASSIGN_OR_RETURN(
      const v1::SubmitJobResponse response,
      ready.client.Submit(ready.spec, {arguments.wait_for_hardware, arguments.request_id}));
  for (const std::string& note : response.notes()) Say(note);
  return response.job();
}

absl::StatusOr<v1::PlanJobResponse> PlanOnCluster(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::ParseJobRequest request, ReadJobRequest(arguments.new_job));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(JobInput input, ParseJob(client, request, arguments.new_job));
  RETURN_IF_ERROR(GatherFiles(input).status());
  return client.Plan(input.spec, arguments.new_job.wait_for_hardware);
}

}  // namespace

Result Run(const Arguments& arguments) {
  if (!HasConfig(arguments)) return RunPrivately(arguments.new_job);
  ASSIGN_OR_RETURN(const ReadyJob ready, UploadJob(arguments));
  const Interrupts interrupts;
  ASSIGN_OR_RETURN(const v1::Job job, SubmitJob(ready, arguments.new_job));
  const auto on_detach = [&] {
    Say(absl::StrCat("detached; `muster logs -f ", job.id(), "` follows the job again"));
    return 0;
  };
  ASSIGN_OR_RETURN(const Followed followed, FollowJob(ready.client, job, interrupts, {on_detach}));
  if (!ready.client.ListFiles(job.id()).value_or(Tree()).empty()) {
    Say(absl::StrCat("`muster fetch ", job.id(), "` brings back its files"));
  }
  return followed.ExitCode();
}

Result Submit(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const ReadyJob ready, UploadJob(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, SubmitJob(ready, arguments.new_job));
  if (job.state() == "pending") Say("the job is waiting: " + job.state_reason());
  return Print(job.id() + "\n");
}

Result Plan(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::PlanJobResponse plan, HasConfig(arguments)
                                                       ? PlanOnCluster(arguments)
                                                       : PlanPrivately(arguments.new_job));
  for (const std::string& note : plan.notes()) Say(note);
  return Print(arguments.json ? ToJson(plan) : FormatPlan(plan));
}

}  // namespace muster::cli

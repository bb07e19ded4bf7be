// The commands that take a new job.
#include "cli/commands/commands.h"
#include "cli/commands/follow.h"
#include "cli/commands/job_input.h"
#include "cli/job_schema.h"
#include "cli/local/private_run.h"
#include "cli/views/views.h"
#include "common/status/macros.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

struct ReadyJob {
  Client client;
  v1::JobSpec spec;
};

// A job that names a missing secret or job is an invalid one.
absl::Status BlamingTheJob(const absl::Status& status) {
  const v1::ErrorReason reason = ErrorInfoOf(status).reason();
  if (reason == v1::ERROR_REASON_SECRET_NOT_FOUND || reason == v1::ERROR_REASON_JOB_NOT_FOUND) {
    return absl::InvalidArgumentError(status.message());
  }
  return status;
}

template <typename Response>
absl::StatusOr<Response> BlamingTheJob(absl::StatusOr<Response> response) {
  RETURN_IF_ERROR(BlamingTheJob(response.status()));
  return response;
}

absl::StatusOr<ReadyJob> UploadJob(const Arguments& arguments, absl::Duration patience) {
  const JobArguments& job = arguments.new_job;
  ASSIGN_OR_RETURN(const v1::ParseJobRequest request, ReadJobRequest(job));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments, patience));
  ASSIGN_OR_RETURN(JobInput input, ParseJob(client, request, job, Runs::kOnCluster));
  // A refusal should come before the upload; but a repeated request must get its first answer.
  if (job.request_id.empty()) {
    RETURN_IF_ERROR(BlamingTheJob(client.Check(input.spec, job.wait_for_hardware)));
  }
  ASSIGN_OR_RETURN(v1::JobSpec spec, UploadFiles(client, std::move(input)));
  return ReadyJob{client, std::move(spec)};
}

absl::StatusOr<v1::SubmitJobResponse> SubmitJob(const ReadyJob& ready, const JobArguments& job) {
  ASSIGN_OR_RETURN(
      v1::SubmitJobResponse response,
      BlamingTheJob(ready.client.Submit(ready.spec, {job.wait_for_hardware, job.request_id})));
  for (const std::string& note : response.notes()) Say(note);
  return response;
}

Result SubmitAndPrintId(const ReadyJob& ready, const JobArguments& arguments) {
  ASSIGN_OR_RETURN(const v1::SubmitJobResponse response, SubmitJob(ready, arguments));
  const v1::Job& job = response.job();
  if (job.has_sweep()) {
    Say(absl::StrCat(Title(job.sweep()), " has ", Count(response.sweep_job_ids_size(), "job")));
  }
  if (job.state() == "pending") {
    Say(absl::StrCat(job.has_sweep() ? "its first" : "the",
                     " job is waiting: ", job.state_reason()));
  }
  return Print(SubmittedId(job) + "\n");
}

absl::StatusOr<v1::PlanJobResponse> PlanOnCluster(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::ParseJobRequest request, ReadJobRequest(arguments.new_job));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(JobInput input, ParseJob(client, request, arguments.new_job, Runs::kOnCluster));
  RETURN_IF_ERROR(CheckFiles(client, input));
  return BlamingTheJob(client.Plan(input.spec, arguments.new_job.wait_for_hardware));
}

}  // namespace

Result Run(const Arguments& arguments) {
  if (!HasConfig(arguments)) return RunPrivately(arguments.new_job, arguments.resume);
  if (arguments.resume) {
    return absl::InvalidArgumentError(
        "--resume is for runs without a cluster; on this one, use `muster resubmit JOB --resume`");
  }
  ASSIGN_OR_RETURN(const ReadyJob ready, UploadJob(arguments, kFollowerPatience));
  const Interrupts interrupts;
  ASSIGN_OR_RETURN(const v1::SubmitJobResponse submitted, SubmitJob(ready, arguments.new_job));
  const v1::Job& job = submitted.job();
  const auto on_detach = [&] {
    Say(absl::StrCat("detached; ", HowToFollow(job, "muster")));
    return 0;
  };
  ASSIGN_OR_RETURN(const Followed followed, Follow(ready.client, job, interrupts, {on_detach}));
  if (job.has_sweep()) {
    Say(absl::StrCat("`muster logs ", job.name(), "` shows one job's output, and `muster fetch ",
                     job.sweep().id(), "` brings back the files of all"));
  } else if (!ready.client.ListFiles(job.id()).value_or(Tree()).empty()) {
    Say(absl::StrCat("`muster fetch ", job.id(), "` brings back its files"));
  }
  return followed.ExitCode();
}

Result Submit(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const ReadyJob ready, UploadJob(arguments, ClientOptions().reconnect_patience));
  return SubmitAndPrintId(ready, arguments.new_job);
}

Result Plan(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::PlanJobResponse plan, HasConfig(arguments)
                                                       ? PlanOnCluster(arguments)
                                                       : PlanPrivately(arguments.new_job));
  for (const std::string& note : plan.notes()) Say(note);
  return Print(arguments.json ? ToJson(plan) : FormatPlan(plan, absl::Now()));
}

absl::Status ResubmitKeepsFiles() {
  return absl::InvalidArgumentError(
      "a resubmitted job keeps its workdir and inputs; to go on from its checkpoints with other "
      "files, use `muster submit --set resume_from=JOB`");
}

Result Resubmit(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  const JobArguments& changes = arguments.new_job;
  v1::ParseJobRequest request;
  if (!changes.overrides.empty() || !changes.command.empty()) {
    ASSIGN_OR_RETURN(request, ReadJobRequest(changes));
  }
  request.set_base_job(job.id());
  request.set_resume(arguments.resume);
  ASSIGN_OR_RETURN(const v1::ParseJobResponse parsed, client.Parse(request));
  if (!parsed.workdir().empty() || !parsed.inputs().empty()) return ResubmitKeepsFiles();
  return SubmitAndPrintId({client, parsed.spec()}, changes);
}

Result Schema(const Arguments& /*arguments*/) { return Print(kJobSchema); }

}  // namespace muster::cli

#include "cli/job/flags.h"
#include "cli/job/submit.h"

namespace muster::cli {
namespace {

struct ResubmitArguments {
  std::string job;
  JobArguments changes;
  bool resume = false;
};

absl::Status ResubmitKeepsFiles() {
  return absl::InvalidArgumentError(
      "a resubmitted job keeps its workdir and inputs; to go on from its checkpoints with other "
      "files, use `muster submit --set resume_from=JOB`");
}

Result Resubmit(const ResubmitArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  const JobArguments& changes = arguments.changes;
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

}  // namespace

Command ResubmitCommand() {
  const auto to = std::make_shared<ResubmitArguments>();
  const Parameter workdir = {"--workdir", "DIR", "", [](Text) { return ResubmitKeepsFiles(); }};
  return {.name = "resubmit",
          .summary = "Queue a job again, with the same files, and print the new id",
          .details =
              "The job flags, and a command after `--`, change the new job. Its workdir and inputs "
              "cannot be changed.",
          .example = "muster resubmit train --resume --gpus 4",
          .parameters = FieldFlags(to->changes, {JobWord(to->job, Completion::kJobs),
                                                 Switch("--resume,--from-checkpoint", to->resume,
                                                        "Go on from its last checkpoint"),
                                                 RequestIdFlag(to->changes), workdir}),
          .after_dashes = CommandWords(to->changes.command),
          .run = Bind(Resubmit, to)};
}

}  // namespace muster::cli

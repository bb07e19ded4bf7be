#include "cli/job/flags.h"
#include "cli/job/follow.h"
#include "cli/job/submit.h"
#include "cli/local/private_run.h"

namespace muster::cli {
namespace {

struct RunArguments {
  JobArguments job;
  bool resume = false;
};

Result Run(const RunArguments& arguments, const ClusterConfig& cluster) {
  const JobArguments& job = arguments.job;
  if (!cluster.Exists()) return RunPrivately(job, arguments.resume);
  if (arguments.resume) {
    return absl::InvalidArgumentError(
        "--resume is for runs without a cluster; on this one, use `muster resubmit JOB --resume`");
  }
  ASSIGN_OR_RETURN(const UploadedJob uploaded, UploadJob(job, cluster, kFollowerPatience));
  const Interrupts interrupts;
  const absl::StatusOr<v1::SubmitJobResponse> submitted =
      uploaded.client.Submit(uploaded.spec, {job.wait_for_hardware});
  RETURN_IF_ERROR(BlamingTheJob(submitted.status()));
  for (Text note : submitted->notes()) Say(note);
  const auto on_detach = [&] {
    Say("detached; " + HowToFollow(submitted->job(), "muster"));
    return 0;
  };
  ASSIGN_OR_RETURN(const Followed followed,
                   Follow(uploaded.client, submitted->job(), interrupts, {on_detach}));
  return followed.exit_code;
}

}  // namespace

Command RunCommand() {
  const auto to = std::make_shared<RunArguments>();
  return {.name = "run",
          .summary = "Run a job, follow its output, and exit with its code",
          .details =
              "If no cluster is configured, the job runs in the current folder, on a private "
              "cluster that lasts as long as it does. On a terminal, Ctrl-C asks whether to stop "
              "the job or to detach from it. SIGTERM stops the job and lets it save, a further "
              "signal kills it, and a hang-up detaches.",
          .example = "muster run --gpus 2 --precision bf16,fp16 -- python train.py",
          .parameters = NewJobFlags(
              to->job, {Switch("--resume", to->resume,
                               "Go on with this folder's last stopped or failed private run")}),
          .after_dashes = CommandWords(to->job.command),
          .run = Bind(Run, to)};
}

}  // namespace muster::cli

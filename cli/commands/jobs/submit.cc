#include "cli/job/submit.h"
#include "cli/job/flags.h"

namespace muster::cli {
namespace {

Result Submit(const JobArguments& job, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const UploadedJob uploaded, UploadJob(job, cluster));
  return SubmitAndPrintId(uploaded, job);
}

}  // namespace

Command SubmitCommand() {
  const auto to = std::make_shared<JobArguments>();
  return {.name = "submit",
          .summary = "Queue a job and print its id",
          .details = "For a sweep, it prints the sweep's id.",
          .example = "id=$(muster submit job.yaml)",
          .parameters = NewJobFlags(*to, {RequestIdFlag(*to)}),
          .after_dashes = CommandWords(to->command),
          .run = Bind(Submit, to)};
}

}  // namespace muster::cli

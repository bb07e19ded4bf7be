#include "cli/parser/flags.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

Result Remove(const std::vector<std::string>& jobs, const ClusterConfig& cluster) {
  if (jobs.empty()) {
    return absl::InvalidArgumentError("name the jobs, as in: muster rm train");
  }
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  absl::Status failure;
  for (const std::string& job : jobs) {
    const absl::StatusOr<std::vector<std::string>> ids = client.DeleteFiles(job);
    if (!ids.ok()) {
      if (!failure.ok()) Say(std::string(failure.message()));
      failure = ids.status();
      if (IsTransient(failure)) break;
    } else if (ids->empty()) {
      Say(Printable(job) + " has no files any more");
    } else {
      Say("deleted the logs and files of " +
          (ids->size() == 1 ? "job " + ids->front() : Count(std::ssize(*ids), "job")));
    }
  }
  RETURN_IF_ERROR(failure);
  return 0;
}

}  // namespace

Command RemoveCommand() {
  const auto to = std::make_shared<std::vector<std::string>>();
  return {.name = "rm",
          .summary = "Delete ended jobs' logs and files from the coordinator",
          .details = "The jobs stay in the list, with their status.",
          .example = "muster rm train",
          .parameters = {Words("JOB", *to,
                               "Ended jobs or sweeps: ids, or names that just one of your own has",
                               Completion::kJobsAndSweeps)},
          .run = Bind(Remove, to)};
}

}  // namespace muster::cli

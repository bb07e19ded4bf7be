#include "cli/parser/flags.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

struct WaitArguments {
  std::string job;
  std::string timeout;
  Format format = Format::kText;
};

Result Wait(const WaitArguments& arguments, const ClusterConfig& cluster) {
  const std::optional<absl::Duration> timeout =
      arguments.timeout.empty() ? absl::InfiniteDuration() : ParseDuration(arguments.timeout);
  if (!timeout) {
    return absl::InvalidArgumentError(
        "--timeout " + ProblemWithDuration(arguments.timeout, Quoted(arguments.timeout)));
  }
  ASSIGN_OR_RETURN(const Client client, cluster.Connect(std::min(*timeout, kFollowerPatience)));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> found, client.FindJobs(arguments.job));
  const bool is_sweep = IsSweepOf(arguments.job, found.front());
  const std::string& id = is_sweep ? found.front().sweep().id() : found.front().id();
  ASSIGN_OR_RETURN(const v1::FollowJobResponse last, AwaitEnding(client, id, *timeout));
  const v1::Ending& ending = last.ending();
  std::string output = Painted(ending.table());
  if (arguments.format == Format::kJson) {
    ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(id));
    output = is_sweep ? ToJson(jobs) : ToJson(jobs.front());
  }
  RETURN_IF_ERROR(Print(output).status());
  if (ending.timed_out()) {
    return absl::AbortedError(
        is_sweep ? absl::StrCat("timed out after ", arguments.timeout, "; ", last.summary())
                 : absl::StrCat("timed out: ", last.summary(), " after ", arguments.timeout));
  }
  if (!ending.failure().empty()) Say(ending.failure());
  Say(last.summary());
  return ending.exit_code();
}

}  // namespace

Command WaitCommand() {
  const auto to = std::make_shared<WaitArguments>();
  return {.name = "wait",
          .summary = "Wait for a job or a sweep, and exit with its code",
          .details = "A sweep's code is that of its first job that did not succeed.",
          .example = "muster wait train --timeout 2h",
          .parameters = {JobWord(to->job, Completion::kJobsAndSweeps), OutputFlag(to->format),
                         TextValue("--timeout", "DURATION", to->timeout,
                                   "Give up after this long; the job goes on")},
          .run = Bind(Wait, to)};
}

}  // namespace muster::cli

#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

struct StatusArguments {
  std::string job;
  Format format = Format::kText;
};

Result Status(const StatusArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  if (arguments.format == Format::kJson) {
    ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(arguments.job));
    return Print(IsSweepOf(arguments.job, jobs.front()) ? ToJson(jobs) : ToJson(jobs.front()));
  }
  ASSIGN_OR_RETURN(const v1::Printout status, client.ShowStatus(arguments.job, ThisUser()));
  return Print(status);
}

}  // namespace

Command StatusCommand() {
  const auto to = std::make_shared<StatusArguments>();
  return {
      .name = "status",
      .summary = "Show a job, why it failed and its timeline, or a sweep's jobs",
      .details =
          "The root cause of a failure comes first. The text shows the last 10 attempts and the "
          "first 4 and last 16 events; the JSON has every attempt, and the events of the last 50.",
      .example = "muster status train",
      .parameters = {JobWord(to->job, Completion::kJobsAndSweeps), OutputFlag(to->format)},
      .run = Bind(Status, to)};
}

}  // namespace muster::cli

#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

struct StopArguments {
  std::string job;
  bool no_save = false;
  bool no_wait = false;
};

Result Stop(const StopArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::StopJobResponse stop,
                   client.Stop(arguments.job, arguments.no_save, ThisUser()));
  RETURN_IF_ERROR(Print(stop.printout()).status());
  if (arguments.no_wait && !stop.ended()) return 0;
  const v1::Job& job = stop.job();
  ASSIGN_OR_RETURN(
      const v1::FollowJobResponse last,
      AwaitEnding(client, IsSweepOf(arguments.job, job) ? job.sweep().id() : job.id()));
  Result printed = Print(last.ending().table());
  Say(last.summary());
  return printed;
}

}  // namespace

Command StopCommand() {
  const auto to = std::make_shared<StopArguments>();
  return {.name = "stop",
          .summary = "Let a job, or all of a sweep's, save and end",
          .details =
              "The ranks get SIGTERM, and are killed when the job's grace period is over. Here a "
              "name means the job that has not ended.",
          .example = "muster stop train",
          .parameters = {JobWord(to->job, Completion::kUnfinishedJobsAndSweeps),
                         Switch("--no-save", to->no_save, "Kill it at once"),
                         Switch("--no-wait", to->no_wait, "Return before it has ended")},
          .run = Bind(Stop, to)};
}

}  // namespace muster::cli

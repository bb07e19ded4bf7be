#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/parser/flags.h"

namespace muster::cli {
namespace {

struct JobsArguments {
  v1::ListJobsRequest filter;
  std::optional<int> limit;
  Format format = Format::kText;
};

Result Jobs(const JobsArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  if (arguments.format == Format::kJson) {
    ASSIGN_OR_RETURN(const v1::ListJobsResponse list,
                     client.ListJobs(arguments.filter, arguments.limit.value_or(0)));
    return Print(ToJson(list));
  }
  v1::ShowJobsRequest request;
  *request.mutable_filter() = arguments.filter;
  if (arguments.limit) request.set_limit(*arguments.limit);
  *request.mutable_audience() = ThisUser();
  ASSIGN_OR_RETURN(const v1::Printout table, client.ShowJobs(request));
  return Print(table);
}

}  // namespace

Command JobsCommand() {
  const auto to = std::make_shared<JobsArguments>();
  v1::ListJobsRequest& filter = to->filter;
  const auto add_states = [&filter](Text text) {
    for (const std::string_view state : absl::StrSplit(text, ',')) {
      filter.add_states(absl::AsciiStrToLower(state));
    }
    return CheckUtf8(text);
  };
  return {
      .name = "jobs",
      .summary = "List jobs, newest first",
      .details = "With several filters, a job must match all of them.",
      .example = "muster jobs --state running --tag team=nlp",
      .parameters = {OutputFlag(to->format),
                     {"--state",
                      "A,B",
                      "Only these: pending, running, succeeded, failed or stopped",
                      add_states,
                      Completion::kNothing,
                      {kApiWords<JobState>.begin(), kApiWords<JobState>.end()}},
                     TextValue("--name", "NAME", *filter.mutable_name(), "Only jobs of this name",
                               Completion::kJobs),
                     TextValue("--sweep", "SWEEP", *filter.mutable_sweep(),
                               "Only this sweep's jobs, with their values and metrics",
                               Completion::kSweeps),
                     TextValue("--queue", "NAME", *filter.mutable_queue(), "Only this queue's jobs",
                               Completion::kQueues),
                     TextValue("--user", "NAME", *filter.mutable_owner(), "Only this user's jobs"),
                     Selector("--tag", *filter.mutable_tags(),
                              "Only jobs with this tag; may be repeated"),
                     LimitFlag(to->limit)},
      .run = Bind(Jobs, to)};
}

}  // namespace muster::cli

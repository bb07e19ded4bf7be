// The commands that look at jobs, and `stop`.
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/output_lines.h"
#include "cli/views.h"
#include "common/jobs/states.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr int kJobsInTable = 50;

}  // namespace

absl::StatusOr<Client> Connect(const Arguments& arguments) {
  const auto say_once_in_a_while = [] {
    static std::atomic<int64_t> last_seconds = 0;  // Several streams notice the same loss.
    const int64_t now = absl::ToUnixSeconds(absl::Now());
    if (now - last_seconds.exchange(now) < 5) return;
    Say("the coordinator is away; jobs go on, and this command waits for it");
  };
  return Client::FromConfig(arguments.config, {.on_connection_lost = say_once_in_a_while});
}

Result Jobs(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  v1::ListJobsRequest filter;
  filter.mutable_states()->Add(arguments.states.begin(), arguments.states.end());
  filter.set_name(arguments.name);
  for (const auto& [key, value] : arguments.selectors) (*filter.mutable_tags())[key] = value;
  const int limit = arguments.limit.value_or(arguments.json ? 0 : kJobsInTable);
  ASSIGN_OR_RETURN(const v1::ListJobsResponse list, client.ListJobs(filter, limit));
  if (arguments.json) return Print(ToJson(list));
  Result printed = Print(FormatJobs(list, absl::Now()));
  if (!list.next_page_token().empty()) Say("these are the newest; `--limit 0` lists all");
  return printed;
}

Result Status(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, client.Get(arguments.job));
  return Print(arguments.json ? ToJson(job) : FormatStatus(job, absl::Now()));
}

Result Why(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::ExplainJobResponse response, client.Explain(arguments.job));
  return Print(arguments.json ? ToJson(response) : FormatWhy(response));
}

Result Logs(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  v1::ReadLogsRequest request;
  request.set_job(arguments.job);
  request.set_follow(arguments.follow);
  if (arguments.rank) request.set_rank(*arguments.rank);
  OutputLines lines(arguments.rank.has_value());
  Result printed = 0;
  RETURN_IF_ERROR(client.ReadLogs(request, [&](const v1::LogChunk& chunk) {
    if (!printed.ok()) return;
    printed = Print(arguments.json ? ToJson(chunk, /*on_one_line=*/true) : lines.Add(chunk));
  }));
  return printed.ok() ? Print(lines.Flush()) : printed;
}

Result Wait(const Arguments& arguments) {
  const std::optional<absl::Duration> timeout =
      arguments.timeout.empty() ? absl::InfiniteDuration() : ParseDuration(arguments.timeout);
  if (!timeout) {
    return absl::InvalidArgumentError("--timeout must be a duration such as 90s or 1h30m, not " +
                                      Quoted(arguments.timeout));
  }
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, client.Wait(arguments.job, *timeout));
  if (arguments.json) RETURN_IF_ERROR(Print(ToJson(job)).status());
  if (!IsFinalState(job.state())) {
    return absl::AbortedError(absl::StrCat("timed out: ", Title(job), " is still ", job.state(),
                                           " after ", arguments.timeout));
  }
  Say(DescribeEnding(job));
  return job.exit_code();
}

Result Stop(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(v1::Job job, client.Stop(arguments.job, arguments.no_save));
  if (!IsFinalState(job.state())) Say("stopping " + Title(job));
  if (arguments.no_wait && !IsFinalState(job.state())) return 0;
  ASSIGN_OR_RETURN(job, client.Wait(job.id()));
  Say(DescribeEnding(job));
  return 0;
}

}  // namespace muster::cli

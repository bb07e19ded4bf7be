// The commands that look at jobs, `stop` and `rm`.
#include <poll.h>

#include <csignal>
#include <thread>

#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "cli/terminal/display.h"
#include "cli/views/failure_views.h"
#include "cli/views/views.h"
#include "common/jobs/states.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

constexpr int kJobsInTable = 50;
constexpr int kJobsInPage = 1000;

// The API has no such filter. It goes past `limit`, unless that is 0, if there are more.
absl::StatusOr<v1::ListJobsResponse> ListQueue(const Client& client, v1::ListJobsRequest filter,
                                               const std::string& queue, int limit) {
  v1::ListJobsResponse found;
  do {
    ASSIGN_OR_RETURN(const v1::ListJobsResponse page, client.ListJobs(filter, kJobsInPage));
    for (const v1::Job& job : page.jobs()) {
      if (QueueOf(job) == queue) *found.add_jobs() = job;
    }
    filter.set_page_token(page.next_page_token());
  } while (!filter.page_token().empty() && (limit == 0 || found.jobs_size() <= limit));
  return found;
}

std::string SweepAsJson(const std::vector<v1::Job>& jobs) {
  v1::ListJobsResponse list;
  list.mutable_jobs()->Add(jobs.begin(), jobs.end());
  return ToJson(list);
}

bool HaveEnded(const std::vector<v1::Job>& jobs) {
  return std::ranges::all_of(jobs, HasEnded);
}

// So that `logs -f | head` ends with `head`, even while the job prints nothing.
void ExitWhenTheReaderGoes() {
  std::signal(SIGPIPE, [](int /*signal*/) { std::_Exit(0); });
  std::thread([] {
    pollfd output = {.fd = STDOUT_FILENO, .events = 0, .revents = 0};
    TEMP_FAILURE_RETRY(::poll(&output, 1, -1));
    if ((output.revents & (POLLERR | POLLHUP)) != 0) std::_Exit(0);
  }).detach();
}

Result WaitForSweep(const Client& client, const std::string& sweep, absl::Duration timeout,
                    const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.WaitForSweep(sweep, timeout));
  RETURN_IF_ERROR(
      Print(arguments.json ? SweepAsJson(jobs) : FormatSweep(jobs, absl::Now())).status());
  if (!HaveEnded(jobs)) {
    return absl::AbortedError(
        absl::StrCat("timed out after ", arguments.timeout, "; ", DescribeSweep(jobs)));
  }
  Say(DescribeSweep(jobs));
  return ExitCodeOfJobs(jobs);
}

Result AwaitStoppedSweep(const Client& client, const v1::SweepMembership& sweep,
                         const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(sweep.id()));
  if (!HaveEnded(jobs)) Say("stopping " + Title(sweep));
  if (arguments.no_wait && !HaveEnded(jobs)) return 0;
  RETURN_IF_ERROR(WaitForSweep(client, sweep.id(), absl::InfiniteDuration(), arguments).status());
  return 0;
}

}  // namespace

absl::StatusOr<Client> Connect(const Arguments& arguments, absl::Duration patience) {
  const auto say_once_in_a_while = [] {
    static std::atomic<int64_t> last_seconds = 0;  // Several streams notice the same loss.
    const int64_t now = absl::ToUnixSeconds(absl::Now());
    if (now - last_seconds.exchange(now) < 5) return;
    Say("the coordinator is away; jobs go on, and this command waits for it");
  };
  return Client::FromConfig(arguments.config, {.reconnect_patience = patience,
                                               .on_connection_lost = say_once_in_a_while});
}

absl::StatusOr<v1::Job> FindOneJob(const Client& client, const std::string& job) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(job));
  const v1::Job& first = jobs.front();
  if (!IsSweepOf(job, first)) return first;
  return absl::InvalidArgumentError(absl::StrCat(
      "this command takes one job, and ", job, " is a sweep; name one of its jobs, such as ",
      first.name(), ", which `muster status ", job, "` lists"));
}

absl::Status CheckNotCollected(const v1::Job& job) {
  if (!job.collected()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("the logs and metrics of ", Title(job),
                                         " have been deleted for their age or by `muster rm`; the "
                                         "coordinator's --retention says how long they stay"));
}

int ExitCodeOfJobs(const std::vector<v1::Job>& jobs) {
  const auto first = std::ranges::find_if(jobs, &v1::Job::exit_code);
  return first == jobs.end() ? 0 : first->exit_code();
}

Result Jobs(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  v1::ListJobsRequest filter;
  filter.mutable_states()->Add(arguments.states.begin(), arguments.states.end());
  filter.set_name(arguments.name);
  filter.set_sweep(arguments.sweep);
  filter.set_owner(arguments.user);
  for (const auto& [key, value] : arguments.selectors) (*filter.mutable_tags())[key] = value;
  const bool is_sweep = !arguments.sweep.empty();
  const int limit = arguments.limit.value_or(arguments.json || is_sweep ? 0 : kJobsInTable);
  ASSIGN_OR_RETURN(v1::ListJobsResponse list,
                   arguments.queue.empty() ? client.ListJobs(filter, limit)
                                           : ListQueue(client, filter, arguments.queue, limit));
  const int excess = limit == 0 ? 0 : list.jobs_size() - limit;
  if (excess > 0) list.mutable_jobs()->DeleteSubrange(limit, excess);
  if (arguments.json) return Print(ToJson(list));
  Result printed =
      Print(is_sweep ? FormatSweep({list.jobs().begin(), list.jobs().end()}, absl::Now())
                     : FormatJobs(list, absl::Now()));
  if (excess > 0 || !list.next_page_token().empty())
    Say("these are the newest; `--limit 0` lists all");
  return printed;
}

Result Status(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.FindJobs(arguments.job));
  const v1::Job& job = jobs.front();
  if (IsSweepOf(arguments.job, job)) {
    return Print(arguments.json ? SweepAsJson(jobs)
                                : DescribeSweep(jobs) + "\n" + FormatSweep(jobs, absl::Now()));
  }
  return Print(arguments.json ? ToJson(job) : FormatStatus(job, absl::Now()));
}

Result Why(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  ASSIGN_OR_RETURN(const v1::ExplainJobResponse response, client.Explain(job.id()));
  return Print(arguments.json ? ToJson(response)
                              : PrintableLines(FormatWhy(response, absl::Now())));
}

Result Logs(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client,
                   arguments.follow ? Connect(arguments, kFollowerPatience) : Connect(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  RETURN_IF_ERROR(CheckNotCollected(job));
  v1::ReadLogsRequest request;
  request.set_job(job.id());
  request.set_follow(arguments.follow);
  if (arguments.rank) request.set_rank(*arguments.rank);
  ExitWhenTheReaderGoes();
  Display display;
  OutputLines lines(OutputLines::ForStdout(arguments.rank.has_value()));
  const absl::Status read = client.ReadLogs(request, [&](const v1::LogChunk& chunk) {
    const absl::Status shown = arguments.json ? display.Output(ToJson(chunk, /*on_one_line=*/true))
                                              : display.Show(chunk, lines);
    if (!shown.ok()) std::_Exit(ExitCodeOf(shown));  // The stream might go on for days.
  });
  RETURN_IF_ERROR(display.Output(lines.Flush()));
  RETURN_IF_ERROR(read);
  return 0;
}

Result Wait(const Arguments& arguments) {
  const std::optional<absl::Duration> timeout =
      arguments.timeout.empty() ? absl::InfiniteDuration() : ParseDuration(arguments.timeout);
  if (!timeout) {
    return absl::InvalidArgumentError(
        "--timeout " + ProblemWithDuration(arguments.timeout, Quoted(arguments.timeout)));
  }
  ASSIGN_OR_RETURN(const Client client, Connect(arguments, std::min(*timeout, kFollowerPatience)));
  ASSIGN_OR_RETURN(const std::vector<v1::Job> found, client.FindJobs(arguments.job));
  if (IsSweepOf(arguments.job, found.front())) {
    return WaitForSweep(client, found.front().sweep().id(), *timeout, arguments);
  }
  ASSIGN_OR_RETURN(const v1::Job job, client.Wait(found.front().id(), *timeout));
  if (arguments.json) RETURN_IF_ERROR(Print(ToJson(job)).status());
  if (!HasEnded(job)) {
    return absl::AbortedError(absl::StrCat("timed out: ", Title(job), " is still ", job.state(),
                                           " after ", arguments.timeout));
  }
  if (job.has_root_cause()) Say(DescribeRootCause(job));
  Say(DescribeEnding(job));
  return job.exit_code();
}

Result Stop(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(v1::Job job, client.Stop(arguments.job, arguments.no_save));
  if (IsSweepOf(arguments.job, job)) return AwaitStoppedSweep(client, job.sweep(), arguments);
  if (!HasEnded(job)) Say("stopping " + Title(job));
  if (arguments.no_wait && !HasEnded(job)) return 0;
  ASSIGN_OR_RETURN(job, client.Wait(job.id()));
  Say(DescribeEnding(job));
  return 0;
}

Result Remove(const Arguments& arguments) {
  if (arguments.jobs.empty()) {
    return absl::InvalidArgumentError("name the jobs, as in: muster rm train");
  }
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  absl::Status failure;
  for (const std::string& job : arguments.jobs) {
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

}  // namespace muster::cli

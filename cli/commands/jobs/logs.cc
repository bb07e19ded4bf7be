#include <poll.h>

#include <csignal>
#include <thread>

#include "cli/parser/flags.h"
#include "cli/terminal/display.h"

namespace muster::cli {
namespace {

struct LogsArguments {
  std::string job;
  bool follow = false;
  std::optional<int> rank;
  Format format = Format::kText;
};

// So that `logs -f | head` ends with `head`, even while the job prints nothing.
void ExitWhenTheReaderGoes() {
  std::signal(SIGPIPE, [](int /*signal*/) { std::_Exit(0); });
  std::thread([] {
    pollfd output = {.fd = STDOUT_FILENO, .events = 0, .revents = 0};
    TEMP_FAILURE_RETRY(::poll(&output, 1, -1));
    if ((output.revents & (POLLERR | POLLHUP)) != 0) std::_Exit(0);
  }).detach();
}

Result Logs(const LogsArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client,
                   arguments.follow ? cluster.Connect(kFollowerPatience) : cluster.Connect());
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
    const absl::Status shown = arguments.format == Format::kJson
                                   ? display.Output(ToJson(chunk, /*on_one_line=*/true))
                                   : display.Show(chunk, lines);
    if (!shown.ok()) std::_Exit(ExitCodeOf(shown));  // The stream might go on for days.
  });
  RETURN_IF_ERROR(display.Output(lines.Flush()));
  RETURN_IF_ERROR(read);
  return 0;
}

}  // namespace

Command LogsCommand() {
  const auto to = std::make_shared<LogsArguments>();
  return {.name = "logs",
          .summary = "Print what a job's ranks wrote",
          .details =
              "With several ranks, each line has its rank in front. JSON output has one chunk of "
              "the log on each line.",
          .example = "muster logs train -f --rank 0",
          .parameters = {JobWord(to->job, Completion::kJobs), OutputFlag(to->format),
                         Switch("-f,--follow", to->follow, "Go on until the job ends"),
                         Number("--rank", to->rank, "Only this rank, without a prefix")},
          .run = Bind(Logs, to)};
}

}  // namespace muster::cli

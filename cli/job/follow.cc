#include "cli/job/follow.h"

#include <csignal>
#include <thread>

#include "absl/strings/ascii.h"
#include "cli/connection.h"
#include "cli/terminal/display.h"
#include "cli/terminal/output_lines.h"
#include "cli/terminal/terminal.h"
#include "common/os/signals.h"
#include "common/rpc/time.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

enum class Choice { kCarryOn, kStop, kDetach };

Choice AskWhatToDo(Display& display, const Interrupts& interrupts, const std::string& subject) {
  display.Ask("\n[s] stop " + subject +
              " with a save, [d] detach and leave it running, [Enter] go on: ");
  Choice choice = Choice::kDetach;  // For a terminal that has gone.
  char line[256];
  if (WaitForAny({interrupts.fd(), STDIN_FILENO}) == interrupts.fd()) {
    if (interrupts.Take() != SIGHUP) choice = Choice::kStop;
    Write(STDERR_FILENO, "\n");
  } else if (const ssize_t size = ::read(STDIN_FILENO, line, sizeof line); size > 0) {
    const std::string answer = absl::AsciiStrToLower(
        absl::StripAsciiWhitespace(std::string_view(line, static_cast<size_t>(size))));
    choice = answer.starts_with('s')   ? Choice::kStop
             : answer.starts_with('d') ? Choice::kDetach
                                       : Choice::kCarryOn;
  }
  display.CloseQuestion();
  return choice;
}

bool CanAsk() { return ::isatty(STDERR_FILENO) == 1 && ::tcgetpgrp(STDIN_FILENO) == ::getpgrp(); }

absl::Status ShowOutput(const Client& client, const std::string& job_id, Display& display) {
  v1::ReadLogsRequest request;
  request.set_job(job_id);
  request.set_follow(true);
  OutputLines lines(OutputLines::ForStdout(/*shows_one_rank=*/false));
  absl::Status written;
  absl::Status status = client.ReadLogs(
      request, [&](const v1::LogChunk& chunk) { written.Update(display.Show(chunk, lines)); });
  written.Update(display.Output(lines.Flush()));
  return status.ok() ? written : status;
}

// Returns the last response. `output` is how showing a lone job's output has gone.
absl::StatusOr<v1::FollowJobResponse> ShowNews(const Client& client, const v1::Job& job,
                                               const FollowOptions& options, Display& display,
                                               absl::Status& output) {
  v1::FollowJobRequest request;
  request.set_job(SubmittedId(job));
  *request.mutable_audience() = ThisUser();
  request.set_private_cluster(options.is_private);
  std::jthread reader;
  return client.Follow(request, absl::InfiniteDuration(), [&](const v1::FollowJobResponse& news) {
    for (const std::string& remark : news.remarks()) display.Say(remark);
    display.ShowProgress(news.progress());
    if (!news.waiting_job().empty() && options.on_waiting) options.on_waiting(news.waiting_job());
    // Only now, so that where the job runs is said before its output.
    if (!job.has_sweep() && !reader.joinable()) {
      reader = std::jthread([&] { output = ShowOutput(client, job.id(), display); });
    }
  });
}

}  // namespace

std::string HowToFollow(const v1::Job& job, std::string_view program) {
  if (job.has_sweep()) {
    return absl::StrCat("`", program, " status ", job.sweep().id(), "` shows the sweep's jobs");
  }
  return absl::StrCat("`", program, " logs -f ", job.id(), "` follows the job again");
}

absl::StatusOr<Followed> Follow(const Client& client, const v1::Job& job,
                                const Interrupts& interrupts, const FollowOptions& options) {
  const std::string subject = job.has_sweep() ? "the sweep" : "the job";
  Display display;
  Wakeup finished;
  absl::StatusOr<v1::FollowJobResponse> last;
  absl::Status output;
  std::jthread watcher([&] {
    last = ShowNews(client, job, options, display, output);
    finished.Notify();
  });

  // On threads of their own, so that a coordinator that is away does not deafen this one.
  std::vector<std::jthread> stops;
  while (WaitForAny({finished.fd(), interrupts.fd()}) != finished.fd()) {
    const int signal = interrupts.Take();
    Choice choice = signal == SIGHUP || stops.size() >= 2 ? Choice::kDetach : Choice::kStop;
    if (signal == SIGINT && stops.empty() && CanAsk()) {
      choice = AskWhatToDo(display, interrupts, subject);
    }
    if (choice == Choice::kDetach) {
      display.Ask("");  // Clears the bar, and silences the other threads for good.
      std::_Exit(options.on_detach());
    }
    if (choice != Choice::kStop) continue;
    stops.emplace_back([&, no_save = !stops.empty()] {
      const absl::Status status = client.Stop(SubmittedId(job), no_save).status();
      display.Say(!status.ok() ? absl::StrCat("could not stop ", subject, ": ", status.message())
                  : no_save    ? "killing " + subject
                               : absl::StrCat("stopping ", subject, ", which has ",
                                              FormatElapsed(FromProto(job.spec().grace())),
                                              " to save; Ctrl-C kills it"));
    });
  }
  stops.clear();
  display.ShowProgress({});
  watcher.join();
  RETURN_IF_ERROR(last.status());
  const v1::Ending& ending = last->ending();
  output.Update(display.Output(Painted(ending.table())));
  if (!output.ok())
    display.Say(absl::StrCat("warning: some output is missing: ", output.message()));
  const bool went_elsewhere = ::isatty(STDERR_FILENO) == 1 && ::isatty(STDOUT_FILENO) != 1;
  for (const std::string& remark :
       {output.ok() && !went_elsewhere ? ending.failure_after_output() : ending.failure(),
        last->summary(), ending.advice()}) {
    if (!remark.empty()) display.Say(remark);
  }
  return Followed{ending.exit_code() == 0 && !output.ok() ? 1 : ending.exit_code(), !output.ok()};
}

}  // namespace muster::cli

#include "cli/commands/follow.h"

#include <csignal>
#include <thread>

#include "absl/strings/ascii.h"
#include "cli/commands/commands.h"
#include "cli/terminal/display.h"
#include "cli/terminal/output_lines.h"
#include "cli/terminal/terminal.h"
#include "cli/views/failure_views.h"
#include "cli/views/narrator.h"
#include "cli/views/views.h"
#include "common/os/signals.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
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

absl::StatusOr<Followed> WatchJob(const Client& client, const v1::Job& job, Display& display,
                                  const FollowOptions& options) {
  Narrator narrator(display);
  narrator.Tell(job);
  absl::Status output;
  std::thread reader([&] { output = ShowOutput(client, job.id(), display); });
  const absl::StatusOr<v1::Job> ended =
      client.Wait(job.id(), absl::InfiniteDuration(), [&](const v1::Job& latest) {
        narrator.Tell(latest);
        if (latest.state() == "pending" && options.on_waiting) options.on_waiting(latest);
      });
  reader.join();
  RETURN_IF_ERROR(ended.status());
  if (!output.ok()) {
    display.Say(absl::StrCat("warning: some output is missing: ", output.message()));
  }
  return Followed{{*ended}, !output.ok()};
}

absl::StatusOr<Followed> WatchSweep(const Client& client, const std::string& sweep,
                                    Display& display, const FollowOptions& options) {
  SweepNarrator narrator(display);
  const auto on_look = [&](const std::vector<v1::Job>& jobs) {
    narrator.Tell(jobs);
    const auto next = std::ranges::find(jobs, "pending", &v1::Job::state);
    if (next != jobs.end() && options.on_waiting) options.on_waiting(*next);
  };
  ASSIGN_OR_RETURN(std::vector<v1::Job> jobs,
                   client.WaitForSweep(sweep, absl::InfiniteDuration(), on_look));
  return Followed{std::move(jobs)};
}

}  // namespace

int Followed::ExitCode() const {
  const int code = ExitCodeOfJobs(jobs);
  return code == 0 && output_was_lost ? 1 : code;
}

absl::StatusOr<Followed> Follow(const Client& client, const v1::Job& job,
                                const Interrupts& interrupts, const FollowOptions& options) {
  const std::string subject = job.has_sweep() ? "the sweep" : "the job";
  Display display;
  Wakeup finished;
  absl::StatusOr<Followed> ended;
  std::jthread watcher([&] {
    ended = job.has_sweep() ? WatchSweep(client, job.sweep().id(), display, options)
                            : WatchJob(client, job, display, options);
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
  RETURN_IF_ERROR(ended.status());
  if (job.has_sweep()) {
    ended->output_was_lost = !display.Output(FormatSweep(ended->jobs, absl::Now())).ok();
  } else if (ended->jobs.front().has_root_cause()) {
    v1::RootCause& cause = *ended->jobs.front().mutable_root_cause();
    if (options.is_private && cause.kind() == "time_limit") {
      cause.set_next_step("raise its `time_limit`");  // There is nowhere to resubmit it.
    }
    const bool went_elsewhere = ::isatty(STDERR_FILENO) == 1 && ::isatty(STDOUT_FILENO) != 1;
    display.Say(DescribeRootCause(ended->jobs.front(),
                                  /*was_streamed=*/!went_elsewhere && !ended->output_was_lost));
  }
  display.Say(job.has_sweep() ? DescribeSweep(ended->jobs) : DescribeEnding(ended->jobs.front()));
  return ended;
}

}  // namespace muster::cli

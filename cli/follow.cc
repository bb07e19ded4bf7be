#include "cli/follow.h"

#include <csignal>
#include <thread>

#include "absl/strings/ascii.h"
#include "cli/display.h"
#include "cli/output_lines.h"
#include "cli/terminal.h"
#include "cli/views.h"
#include "common/os/signals.h"
#include "common/rpc/time.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

// Says each thing that happens to a job once.
class Narrator {
 public:
  explicit Narrator(Display& display) : display_(display) {}

  void Tell(const v1::Job& job) {
    for (const v1::Attempt& attempt : job.attempts()) {
      if (attempt.number() > started_) {
        started_ = attempt.number();
        display_.Say(absl::StrCat(started_ == 1 ? Title(job) : absl::StrCat("attempt ", started_),
                                  " runs ", DescribePlacement(attempt.placement())));
      }
      if (attempt.outcome().empty() || attempt.number() <= ended_) continue;
      ended_ = attempt.number();
      for (const std::string& warning : attempt.warnings()) display_.Say("warning: " + warning);
      if (attempt.number() < job.attempts_size() || job.state() == "pending") {
        display_.Say(absl::StrCat("attempt ", ended_, " ended: ", attempt.reason()));
      }
    }
    if (job.state() == "pending" &&
        std::exchange(waiting_for_, job.state_reason()) != job.state_reason()) {
      display_.Say(absl::StrCat(Title(job), " is waiting: ", job.state_reason()));
    }
    display_.ShowProgress(job);
  }

 private:
  Display& display_;
  int started_ = 0;
  int ended_ = 0;
  std::string waiting_for_;
};

enum class Choice { kCarryOn, kStop, kDetach };

Choice AskWhatToDo(Display& display, const Interrupts& interrupts) {
  display.Ask("\n[s] stop the job with a save, [d] detach and leave it running, [Enter] go on: ");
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
  OutputLines lines(/*shows_one_rank=*/false);
  absl::Status written;
  absl::Status status = client.ReadLogs(request, [&](const v1::LogChunk& chunk) {
    written.Update(display.Output(lines.Add(chunk)));
  });
  written.Update(display.Output(lines.Flush()));
  return status.ok() ? written : status;
}

}  // namespace

absl::StatusOr<Followed> FollowJob(const Client& client, const v1::Job& job,
                                   const Interrupts& interrupts, const FollowOptions& options) {
  Display display;
  Narrator narrator(display);
  narrator.Tell(job);
  Wakeup finished;
  absl::Status output;
  absl::StatusOr<v1::Job> ended;
  std::jthread watcher([&] {
    std::thread reader([&] { output = ShowOutput(client, job.id(), display); });
    ended = client.Wait(job.id(), absl::InfiniteDuration(), [&](const v1::Job& latest) {
      narrator.Tell(latest);
      if (latest.state() == "pending" && options.on_waiting) options.on_waiting(latest);
    });
    reader.join();
    if (ended.ok() && !output.ok()) {
      display.Say(absl::StrCat("warning: some output is missing: ", output.message()));
    }
    finished.Notify();
  });

  // On threads of their own, so that a coordinator that is away does not deafen this one.
  std::vector<std::jthread> stops;
  while (WaitForAny({finished.fd(), interrupts.fd()}) != finished.fd()) {
    const int signal = interrupts.Take();
    Choice choice = signal == SIGHUP || stops.size() >= 2 ? Choice::kDetach : Choice::kStop;
    if (signal == SIGINT && stops.empty() && CanAsk()) choice = AskWhatToDo(display, interrupts);
    if (choice == Choice::kDetach) {
      display.Ask("");  // Clears the bar, and silences the other threads for good.
      std::_Exit(options.on_detach());
    }
    if (choice != Choice::kStop) continue;
    stops.emplace_back([&, no_save = !stops.empty()] {
      const absl::Status status = client.Stop(job.id(), no_save).status();
      display.Say(!status.ok() ? absl::StrCat("could not stop the job: ", status.message())
                  : no_save    ? "killing the job"
                               : absl::StrCat("stopping the job, which has ",
                                              FormatElapsed(FromProto(job.spec().grace())),
                                              " to save; Ctrl-C kills it"));
    });
  }
  stops.clear();
  display.ShowProgress({});
  if (!ended.ok()) return ended.status();
  display.Say(DescribeEnding(*ended));
  return Followed{*ended, !output.ok()};
}

}  // namespace muster::cli

#include <csignal>
#include <thread>

#include "cli/parser/flags.h"
#include "cli/terminal/terminal_mode.h"
#include "common/os/signals.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

constexpr size_t kInputChunkBytes = 64 * kKiB;

struct ExecArguments {
  std::string job;
  std::optional<int> rank;
  std::vector<std::string> command;
};

v1::TerminalSize SizeOfTerminal() {
  v1::TerminalSize size;
  size.set_rows(TerminalRows(STDOUT_FILENO));
  size.set_columns(TerminalColumns(STDOUT_FILENO));
  return size;
}

// Reading the terminal would suspend a command that the shell runs in the background.
bool IsInBackground() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != ::getpgrp();
}

// Until the command has ended. `resizes` is null without a terminal.
void SendInput(ExecSession& session, bool reads_input, SignalQueue* resizes, const Wakeup& ended) {
  const int resize_fd = resizes != nullptr ? resizes->fd() : -1;
  v1::ExecRequest request;
  while (reads_input) {
    const std::optional<int> ready = WaitForAny({ended.fd(), resize_fd, STDIN_FILENO});
    if (ready == ended.fd()) return;
    if (resizes != nullptr && ready == resize_fd) {
      resizes->Take();
      *request.mutable_resize() = SizeOfTerminal();
    } else {
      std::string& input = *request.mutable_input();
      input.resize(kInputChunkBytes);
      const ssize_t size = ::read(STDIN_FILENO, input.data(), input.size());
      if (size < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      if (size <= 0) break;
      input.resize(size);
    }
    if (!session.Send(request)) return;
  }
  if (resizes != nullptr) return session.Cancel();  // The terminal has gone.
  request.set_end_of_input(true);
  session.Send(request);
}

Result Exec(const ExecArguments& arguments, const ClusterConfig& cluster) {
  SignalQueue resizes({SIGWINCH});
  const bool reads_input = !IsInBackground();
  const bool has_terminal =
      reads_input && ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1;
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  v1::ExecStart start;
  start.set_job(job.id());
  start.set_rank(arguments.rank.value_or(0));
  start.mutable_command()->Add(arguments.command.begin(), arguments.command.end());
  if (has_terminal) {
    *start.mutable_terminal() = SizeOfTerminal();
    if (const char* kind = std::getenv("TERM")) start.set_term(Printable(kind));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ExecSession> session, client.Exec(start));

  std::optional<TerminalMode> mode;
  if (has_terminal) mode.emplace(TerminalMode::Kind::kRaw);
  Wakeup ended;
  const std::jthread sender(
      [&] { SendInput(*session, reads_input, has_terminal ? &resizes : nullptr, ended); });
  Result printed = 0;
  Result exit_code = session->Receive([&](const v1::ExecResponse& response) {
    Write(STDERR_FILENO, response.errors());
    if (printed.ok()) printed = PrintUnchanged(response.output());
    if (!printed.ok()) session->Cancel();
  });
  ended.Notify();
  if (!printed.ok()) return printed;
  if (absl::IsCancelled(exit_code.status())) return 128 + SIGHUP;
  return exit_code;
}

}  // namespace

Command ExecCommand() {
  const auto to = std::make_shared<ExecArguments>();
  return {.name = "exec",
          .summary = "Run a command, or a shell, in a running rank's environment",
          .details = "It exits with that command's code.",
          .example = "muster exec train --rank 1 -- nvidia-smi",
          .parameters = {JobWord(to->job, Completion::kRunningJobs),
                         Number("--rank", to->rank, "Whose environment (default: 0)")},
          .after_dashes = CommandWords(to->command),
          .run = Bind(Exec, to)};
}

}  // namespace muster::cli

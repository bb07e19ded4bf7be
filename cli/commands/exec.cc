// `muster exec`.
#include <csignal>
#include <thread>

#include "cli/commands/commands.h"
#include "cli/terminal/terminal_mode.h"
#include "common/os/signals.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr size_t kInputChunkBytes = 64 * kKiB;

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

}  // namespace

Result Exec(const Arguments& arguments) {
  SignalQueue resizes({SIGWINCH});
  const bool reads_input = !IsInBackground();
  const bool has_terminal =
      reads_input && ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1;
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  v1::ExecStart start;
  start.set_job(job.id());
  start.set_rank(arguments.rank.value_or(0));
  start.mutable_command()->Add(arguments.new_job.command.begin(), arguments.new_job.command.end());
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

}  // namespace muster::cli

#include "common/os/run_program.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "common/os/signals.h"
#include "common/os/steady_clock.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// Has the kernel kill the group when the pipe's other end closes. Unlike PR_SET_PDEATHSIG, this
// needs no code in the child, and reaches through a wrapper script.
void KillOnHangUp(const Fd& read_end, pid_t group) {
  ::fcntl(read_end.get(), F_SETOWN, -group);
  ::fcntl(read_end.get(), F_SETSIG, SIGKILL);
  ::fcntl(read_end.get(), F_SETFL, O_ASYNC);
}

// Leaves the child unreaped, so that its process group's id cannot be reused.
bool HasChildExited(pid_t child) {
  siginfo_t info = {};
  return ::waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

// Takes at most one full pipe, so that a flood cannot keep the caller from its checks.
absl::Status DrainPipe(Fd& pipe, const ProgramOptions& options, std::string& text) {
  if (!pipe.valid() || !WaitForAny({pipe.get()}, absl::ZeroDuration())) return absl::OkStatus();
  std::string block(std::max<int64_t>(::fcntl(pipe.get(), F_GETPIPE_SZ), 64 * kKiB), '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(::read(pipe.get(), block.data(), block.size()));
  if (size <= 0) pipe.Close();
  text.append(block, 0, std::max<ssize_t>(size, 0));
  if (std::ssize(text) <= options.max_bytes) return absl::OkStatus();
  if (!options.keeps_tail) {
    return absl::OutOfRangeError("it wrote more than " + FormatBytes(options.max_bytes));
  }
  text.erase(0, text.size() - options.max_bytes);
  return absl::OkStatus();
}

absl::Status CollectOutput(pid_t child, Fd output, Fd errors, const ProgramOptions& options,
                           ProgramResult& result) {
  const absl::Time deadline = SteadyNow() + options.timeout;
  for (;;) {
    // A program that has closed both is about to exit.
    WaitForAny({output.get(), errors.get()},
               absl::Milliseconds(output.valid() || errors.valid() ? 10 : 1));
    RETURN_IF_ERROR(options.check());
    const bool has_exited = HasChildExited(child);  // First, or its last output could be missed.
    RETURN_IF_ERROR(DrainPipe(output, options, result.output));
    RETURN_IF_ERROR(DrainPipe(errors, options, result.errors));
    if (has_exited ||
        (!options.last_output.empty() && absl::StrContains(result.output, options.last_output))) {
      return absl::OkStatus();
    }
    if (SteadyNow() > deadline) {
      return absl::DeadlineExceededError("it gave no answer in " +
                                         absl::FormatDuration(options.timeout));
    }
  }
}

}  // namespace

absl::StatusOr<ProgramResult> RunProgram(const ProgramOptions& options) {
  ASSIGN_OR_RETURN(const Pipe lifeline, MakePipe());
  ASSIGN_OR_RETURN(Pipe output, MakePipe());
  ASSIGN_OR_RETURN(Pipe errors, MakePipe());
  const Pipe& for_errors = options.merges_errors ? output : errors;
  ASSIGN_OR_RETURN(const pid_t child,
                   Spawn({.command = options.command,
                          .environment = options.environment,
                          .descriptors = {-1, output.write_end.get(), for_errors.write_end.get(),
                                          options.lock_fd, lifeline.read_end.get()},
                          .ids = options.ids}));
  KillOnHangUp(lifeline.read_end, child);
  output.write_end.Close();
  errors.write_end.Close();
  ProgramResult result;
  const absl::Status status =
      CollectOutput(child, std::move(output.read_end), std::move(errors.read_end), options, result);
  ::kill(child, SIGKILL);  // It may not lead its group yet.
  ::kill(-child, SIGKILL);
  result.exit_code = Reap(child);
  RETURN_IF_ERROR(status);
  return result;
}

}  // namespace muster

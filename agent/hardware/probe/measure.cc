// MeasureDevice: the runs of the trainer, as child processes.
#include <sys/wait.h>

#include <chrono>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/locks.h"
#include "agent/hardware/probe/confirmation.h"
#include "agent/hardware/probe/prober.h"
#include "agent/hardware/probe/report.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr absl::Duration kLookInterval = absl::Milliseconds(10);
constexpr size_t kKeptOutputBytes = 16 << 10;

// On the steady clock, since a freshly booted machine often corrects its time.
class Stopwatch {
 public:
  absl::Duration Elapsed() const {
    return absl::FromChrono(std::chrono::steady_clock::now() - start_);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// The end of what a child has written to one pipe.
class Output {
 public:
  explicit Output(Fd pipe) : pipe_(std::move(pipe)) { ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK); }

  int fd() const { return pipe_.get(); }
  const std::string& text() const { return text_; }

  // Takes at most a full pipe, so that a flood cannot keep the caller from noticing a job.
  void Read() {
    char buffer[4096];
    for (int i = 0; i < 16 && pipe_.valid(); ++i) {
      const ssize_t size = TEMP_FAILURE_RETRY(::read(pipe_.get(), buffer, sizeof buffer));
      if (size < 0) return;
      if (size == 0) pipe_.Close();
      text_.append(buffer, size);
      if (text_.size() > kKeptOutputBytes) text_.erase(0, text_.size() - kKeptOutputBytes);
    }
  }

 private:
  Fd pipe_;
  std::string text_;
};

absl::Status CheckStillWanted(const v1::Device& device, int cancel_fd) {
  if (WaitForAny({cancel_fd}, absl::ZeroDuration())) {
    return absl::CancelledError("the probe was cancelled");
  }
  if (JobHoldsDevice(device.id())) return absl::CancelledError("a job is using the device");
  return absl::OkStatus();
}

absl::StatusOr<Fd> WaitForTurn(const v1::Device& device, absl::Duration timeout, int cancel_fd) {
  for (const Stopwatch waited; waited.Elapsed() < timeout; WaitForAny({cancel_fd}, kLookInterval)) {
    RETURN_IF_ERROR(CheckStillWanted(device, cancel_fd));
    if (std::optional<Fd> lock = TryProbeLock(device.id())) return *std::move(lock);
  }
  return absl::UnavailableError("another probe is using the device; try again later");
}

Environment TrainerEnvironment(const v1::Device& device, const ProbeOptions& options) {
  Environment environment = options.environment(device);
  // MUSTER_DEVICE is "cuda" for AMD too, where a CUDA build would measure some unmasked NVIDIA
  // card.
  environment["MUSTER_PROBE_VENDOR"] = device.vendor();
  // Threads that wait for each other turn any other load into noise.
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"}) {
    environment[name] = "1";
  }
  return environment;
}

// Leaves the child unreaped, so that its process group's id cannot be reused.
bool HasEnded(pid_t child) {
  siginfo_t info = {};
  return ::waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

int KillAndReap(pid_t child) {
  ::kill(-child, SIGKILL);
  return Reap(child);
}

std::string LastWords(std::string_view errors) {
  errors = absl::StripAsciiWhitespace(errors);
  if (errors.empty()) return "";
  return ": " + Printable(errors.substr(errors.rfind('\n') + 1).substr(0, 400));
}

absl::StatusOr<v1::Measurement> RunTrainer(const v1::Device& device, const ProbeOptions& options,
                                           const Fd& lock, int cancel_fd) {
  RETURN_IF_ERROR(CheckStillWanted(device, cancel_fd));
  // The trainer ends once its stdout has no reader, so it does not outlive this process.
  ASSIGN_OR_RETURN(Pipe out, MakePipe());
  ASSIGN_OR_RETURN(Pipe err, MakePipe());
  ASSIGN_OR_RETURN(
      const pid_t child,
      Spawn({.command = {options.trainer, "--probe"},
             .environment = TrainerEnvironment(device, options),
             .descriptors = {-1, out.write_end.get(), err.write_end.get(), lock.get()}}));
  absl::Cleanup end_child = [child] { KillAndReap(child); };
  out.write_end.Close();
  err.write_end.Close();
  Output report(std::move(out.read_end));
  Output errors(std::move(err.read_end));

  const Stopwatch running;
  for (bool ended = false; !ended;) {
    WaitForAny({cancel_fd, report.fd(), errors.fd()}, kLookInterval);
    RETURN_IF_ERROR(CheckStillWanted(device, cancel_fd));
    ended = HasEnded(child);
    report.Read();
    errors.Read();
    if (!ended && running.Elapsed() > options.timeout) {
      return absl::DeadlineExceededError(absl::StrCat("muster-trainer --probe did not finish in ",
                                                      absl::FormatDuration(options.timeout)));
    }
  }
  std::move(end_child).Cancel();
  const int exit_code = KillAndReap(child);

  absl::StatusOr<v1::Measurement> measurement = ParseProbeReport(report.text());
  if (measurement.ok()) return measurement;
  return absl::InternalError(
      exit_code == 0 || report.text().starts_with('{')
          ? absl::StrCat("muster-trainer --probe ran, but ", measurement.status().message())
          : absl::StrCat("muster-trainer --probe failed with exit code ", exit_code,
                         LastWords(errors.text())));
}

}  // namespace

absl::StatusOr<v1::Measurement> MeasureDevice(const v1::Device& device, const ProbeOptions& options,
                                              int cancel_fd) {
  ASSIGN_OR_RETURN(const Fd lock, WaitForTurn(device, options.timeout, cancel_fd));
  absl::StatusOr<v1::Measurement> result =
      MeasureUntilSure(device, [&] { return RunTrainer(device, options, lock, cancel_fd); });
  if (result.ok() || absl::IsCancelled(result.status())) return result;
  v1::Measurement failure;
  failure.set_error(result.status().message());
  return failure;
}

}  // namespace muster

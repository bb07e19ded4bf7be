// MeasureDevice: the runs of the trainer, as child processes.

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/locks.h"
#include "agent/hardware/probe/confirmation.h"
#include "agent/hardware/probe/prober.h"
#include "agent/hardware/probe/report.h"
#include "common/os/run_program.h"
#include "common/os/steady_clock.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr absl::Duration kLookInterval = absl::Milliseconds(10);

absl::Status CheckStillWanted(const v1::Device& device, int cancel_fd) {
  if (WaitForAny({cancel_fd}, absl::ZeroDuration())) {
    return absl::CancelledError("the probe was cancelled");
  }
  if (JobHoldsDevice(device.id())) return absl::CancelledError("a job is using the device");
  return absl::OkStatus();
}

absl::StatusOr<Fd> WaitForTurn(const v1::Device& device, absl::Duration timeout, int cancel_fd) {
  const absl::Time deadline = SteadyNow() + timeout;
  for (; SteadyNow() < deadline; WaitForAny({cancel_fd}, kLookInterval)) {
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

std::string LastLineAsSuffix(std::string_view errors) {
  errors = absl::StripAsciiWhitespace(errors);
  if (errors.empty()) return "";
  return ": " + Printable(errors.substr(errors.rfind('\n') + 1).substr(0, 400));
}

absl::StatusOr<v1::Measurement> RunTrainer(const v1::Device& device, const ProbeOptions& options,
                                           const Fd& lock, int cancel_fd) {
  RETURN_IF_ERROR(CheckStillWanted(device, cancel_fd));
  const absl::StatusOr<ProgramResult> run =
      RunProgram({.command = {options.trainer, "--probe"},
                  .environment = TrainerEnvironment(device, options),
                  .timeout = options.timeout,
                  .max_bytes = 16 * kKiB,
                  .keeps_tail = true,
                  .lock_fd = lock.get(),
                  .check = [&] { return CheckStillWanted(device, cancel_fd); }});
  if (absl::IsDeadlineExceeded(run.status())) {
    return absl::DeadlineExceededError(absl::StrCat("muster-trainer --probe did not finish in ",
                                                    absl::FormatDuration(options.timeout)));
  }
  RETURN_IF_ERROR(run.status());
  absl::StatusOr<v1::Measurement> measurement = ParseProbeReport(run->output);
  if (measurement.ok()) return measurement;
  return absl::InternalError(
      run->exit_code == 0 || run->output.starts_with('{')
          ? absl::StrCat("muster-trainer --probe ran, but ", measurement.status().message())
          : absl::StrCat("muster-trainer --probe failed with exit code ", run->exit_code,
                         LastLineAsSuffix(run->errors)));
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

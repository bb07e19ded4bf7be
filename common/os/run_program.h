// Runs a helper program to its end, and collects what it writes. Thread-safe.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/os/process.h"
#include "common/text/units.h"

namespace muster {

struct ProgramOptions {
  std::vector<std::string> command;  // Starts with the program's path.
  Environment environment;
  absl::Duration timeout = absl::InfiniteDuration();
  int64_t max_bytes = 8 * kMiB;  // Of each stream.
  bool keeps_tail = false;       // Past `max_bytes` it drops the start, and does not fail.
  bool merges_errors = false;    // Into `output`.
  std::string last_output;       // If not empty: the program is killed once it has written this.
  std::optional<UnixIds> ids;    // As in SpawnOptions.
  int lock_fd = -1;              // For the program to hold, as its descriptor 3.
  // Called every 10 ms or sooner. Its failure ends the run, and is the result.
  std::function<absl::Status()> check = absl::OkStatus;
};

struct ProgramResult {
  int exit_code = 0;  // As from Reap.
  std::string output;
  std::string errors;
};

// The program reads /dev/null. Its process group is killed when this returns, or this process dies.
//   DEADLINE_EXCEEDED  "it gave no answer in 2m"
//   OUT_OF_RANGE       "it wrote more than 8 MiB"
absl::StatusOr<ProgramResult> RunProgram(const ProgramOptions& options);

}  // namespace muster

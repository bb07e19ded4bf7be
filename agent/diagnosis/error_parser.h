// Finds the error in a rank's output, and the ranks in a launcher's.
#pragma once

#include <map>
#include <optional>

#include "agent/diagnosis/output_tail.h"

namespace muster {

constexpr int64_t kSecond = 1'000'000;  // In the unit of a line's time.

struct LoggedError {
  std::string headline;  // "ValueError: bad batch"
  std::string message;   // The headline and the lines that continue it.
  std::string text;      // With the frames.
};

struct Traceback {
  std::vector<LoggedError> chain;  // Each was raised while the one before was being handled.
  int64_t time = 0;
  bool is_uncaught = false;  // For certain: torch.distributed prefixes those with the rank.
  bool is_last = false;      // Nothing was printed a second or more later.
};

// Passes over those that Python reports without ending: a thread's, or a destructor's.
std::optional<Traceback> LastTraceback(const OutputLines& lines);

// For what has no traceback: "error: ...", a SyntaxError, or an uncaught C++ exception.
std::optional<LoggedError> LastErrorLine(const OutputLines& lines, int64_t since);

// Such as "assertion `i < n` failed.". A kernel prints it, apart from the error that follows.
std::string DeviceAssertIn(const OutputLines& lines);

// Where a command failed that the rank's shell outlived.
struct FailureNote {
  size_t line = 0;
  std::string command;
};
std::optional<FailureNote> FindFailureNote(const OutputLines& lines, int code);

std::string LastLines(const OutputLines& lines);

// A launcher's ranks share one stream.
struct LauncherOutput {
  struct Exit {
    int rank = 0;
    int code = 0;  // Negative for a signal.
  };

  std::map<int, OutputLines> by_rank;  // The lines that name one.
  OutputLines rest;                    // Without torchrun's own report.
  std::vector<Exit> exits;             // From that report; the first failure comes first.
};
LauncherOutput SplitLauncherOutput(const OutputLines& lines);

}  // namespace muster

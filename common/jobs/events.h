// One line of a job's events file. docs/reference/runtime.md lists the events.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/text/units.h"

namespace muster {

inline constexpr size_t kMaxEventBytes = 64 * kKiB;
inline constexpr size_t kMaxMetrics = 64;
inline constexpr size_t kMaxMetricNameBytes = 128;
// The coordinator keeps this much of each node's events file, for an attempt's metrics.
inline constexpr int64_t kMaxStoredEventBytes = kGiB;

struct Event {
  struct Work {
    int rank = 0;
    double seconds = 0;
  };

  // When a finding holds. kNever withdraws one of its kind that was to hold on success.
  enum class Condition { kAlways, kOnFailure, kOnSuccess, kNever, kUnknown };
  struct Finding {
    std::string kind;  // As in v1::Finding.
    std::string evidence;
    Condition when = Condition::kAlways;
  };
  struct LoneTraining {
    int rank = 0;
    std::string digest;
  };

  // On the save that a surviving rank makes when its gang has lost another.
  struct Rescue {
    // kNone withdraws all that was said before. kReady: `rank` could save alone from now on.
    enum class State { kNone, kReady, kSaving, kSaved, kObjection, kUnknown };
    State state = State::kNone;
    int rank = 0;
    int64_t step = 0;
    std::string text;  // The checkpoint's path, or the objection.
  };

  std::optional<int64_t> step;
  std::optional<int64_t> total_steps;
  std::map<std::string, double> metrics;  // NaN where the value is not finite.
  std::optional<std::string> checkpoint;  // Empty if it was no text.
  std::optional<std::string> precision;
  std::optional<Work> work;  // One rank's time for a step, less its waiting for the others.
  std::string warning;
  std::string hint;
  bool overflow = false;
  // The hook's own.
  std::optional<Finding> finding;
  std::optional<LoneTraining> lone_training;
  std::optional<Rescue> rescue;
  bool resumes = false;                  // It saves and resumes for the script.
  int64_t time_nanos = 0;                // Of `is_finite`, since 1970.
  std::optional<bool> is_finite;         // Whether the latest step in fp16 was.
  std::optional<int> launcher_restarts;  // A launcher has started, and leaves these to Muster.
};

// Nothing unless the line is a JSON object.
std::optional<Event> ParseEvent(std::string_view line);

}  // namespace muster

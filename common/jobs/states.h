// Enums for what the API spells as strings. Programs compare the enums, and spell a value only
// where it enters a message: `job.set_state(Name(JobState::kFailed))`.
//
// The first value of each enum stands for an empty string, or for a word that this version does not
// know. kApiWords lists the words of the other values, in order.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "muster/v1/job.pb.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

template <typename Enum>
inline constexpr std::array<std::string_view, 0> kApiWords;

template <typename Enum>
concept ApiEnum = !kApiWords<Enum>.empty();

template <ApiEnum Enum>
constexpr std::string_view Name(Enum value) {
  return value == Enum() ? "" : kApiWords<Enum>[static_cast<size_t>(value) - 1];
}

template <ApiEnum Enum>
constexpr Enum FromName(std::string_view word) {
  const auto found = std::ranges::find(kApiWords<Enum>, word);
  return found == kApiWords<Enum>.end() ? Enum() : Enum(found - kApiWords<Enum>.begin() + 1);
}

// Numbered like the stored JobState.
enum class JobState { kUnknown, kPending, kRunning, kSucceeded, kFailed, kStopped };
template <>
inline constexpr auto kApiWords<JobState> =
    std::to_array<std::string_view>({"pending", "running", "succeeded", "failed", "stopped"});

// Of an attempt as a whole. Each of its nodes reports a v1::AttemptPhase.
enum class AttemptPhase { kUnknown, kPlaced, kPreparing, kRunning, kEnded, kSaved };
template <>
inline constexpr auto kApiWords<AttemptPhase> =
    std::to_array<std::string_view>({"placed", "preparing", "running", "ended", "saved"});

// Numbered like the stored Outcome.
enum class AttemptOutcome {
  kNone,
  kSucceeded,
  kFailed,
  kStopped,
  kInterrupted,
  kPreempted,
  kMoved,
  kOverflowed,
  kRequeued,
};
template <>
inline constexpr auto kApiWords<AttemptOutcome> =
    std::to_array<std::string_view>({"succeeded", "failed", "stopped", "interrupted", "preempted",
                                     "moved", "overflowed", "requeued"});

enum class CauseKind {
  kUnknown,
  kException,
  kExit,
  kSignal,
  kHostMemory,
  kGpuMemory,
  kMissingKernel,
  kNccl,
  kPeerLost,
  kEarlyExit,
  kHang,
  kOverflow,
  kDiskFull,
  kTimeLimit,
  kNode,
  kStart,
  kSupervisor,
  kLaunch,
  kPrecision,
  kHook,
  kStorage,
};
template <>
inline constexpr auto kApiWords<CauseKind> = std::to_array<std::string_view>(
    {"exception", "exit",       "signal", "host_memory", "gpu_memory", "missing_kernel", "nccl",
     "peer_lost", "early_exit", "hang",   "overflow",    "disk_full",  "time_limit",     "node",
     "start",     "supervisor", "launch", "precision",   "hook",       "storage"});

enum class TimelineKind {
  kUnknown,
  kSubmitted,
  kPlaced,
  kStarted,
  kFirstStep,
  kCheckpoint,
  kStopping,
  kEnded,
  kFinished,
};
template <>
inline constexpr auto kApiWords<TimelineKind> =
    std::to_array<std::string_view>({"submitted", "placed", "started", "first_step", "checkpoint",
                                     "stopping", "ended", "finished"});

enum class NodeState { kUnknown, kReady, kDraining, kUnhealthy, kLost };
template <>
inline constexpr auto kApiWords<NodeState> =
    std::to_array<std::string_view>({"ready", "draining", "unhealthy", "lost"});

inline JobState StateOf(const v1::Job& job) { return FromName<JobState>(job.state()); }
inline NodeState StateOf(const v1::Node& node) { return FromName<NodeState>(node.state()); }
inline AttemptPhase PhaseOf(const v1::Attempt& attempt) {
  return FromName<AttemptPhase>(attempt.phase());
}
inline AttemptOutcome OutcomeOf(const v1::Attempt& attempt) {
  return FromName<AttemptOutcome>(attempt.outcome());
}
inline CauseKind KindOf(const v1::RootCause& cause) { return FromName<CauseKind>(cause.kind()); }
inline TimelineKind KindOf(const v1::TimelineEvent& event) {
  return FromName<TimelineKind>(event.kind());
}

inline bool HasEnded(const v1::Job& job) {
  return StateOf(job) != JobState::kPending && StateOf(job) != JobState::kRunning;
}

}  // namespace muster

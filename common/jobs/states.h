// The states and outcomes of jobs, attempts and nodes.
#pragma once

#include "common/text/api_enum.h"
#include "muster/v1/job.pb.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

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
  kBucket,
};
template <>
inline constexpr auto kApiWords<CauseKind> = std::to_array<std::string_view>(
    {"exception", "exit",       "signal", "host_memory", "gpu_memory", "missing_kernel", "nccl",
     "peer_lost", "early_exit", "hang",   "overflow",    "disk_full",  "time_limit",     "node",
     "start",     "supervisor", "launch", "precision",   "hook",       "storage",        "bucket"});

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

#pragma once

#include <deque>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// Says whether one node's part of an attempt gets on. It does no I/O and reads no clock.
// docs/guides/debug-a-failure.md gives the rules.
class HangDetector {
 public:
  struct Rules {
    std::optional<absl::Duration> timeout;  // The job's `hang_timeout`.
    bool has_peers = false;                 // There are other ranks.
    bool has_other_nodes = false;
    bool spins_while_waiting = false;  // As NCCL does, so that being busy proves nothing.
  };

  // What the job's steps have taught. An agent leaves it for its successor.
  struct Pace {
    int64_t steps = 0;  // Those whose time is known.
    absl::Duration usual;
    absl::Duration longest;
  };

  // kWaiting: idle, and each rank's stack shows it in a collective.
  enum class Processes { kUnknown, kIdle, kWaiting, kBusy, kBlocked, kStopped };

  // What has happened since the last observation.
  struct Signs {
    int64_t steps = 0;
    bool is_past_last_step = false;
    bool has_spoken = false;  // By output or any event.
    bool has_written = false;
    Processes processes = Processes::kUnknown;  // As last seen.
  };

  struct Verdict {
    v1::Liveness liveness = v1::LIVENESS_UNSPECIFIED;
    // Unless it has stalled by itself: its ranks all wait for others, so the job has hung if every
    // node says so.
    std::string stall;
  };

  static constexpr int64_t kEnoughSteps = 4;

  HangDetector(Rules rules, Pace pace, absl::Time now)
      : rules_(rules), pace_(pace), last_look_(now) {}

  // About once a second at least. Longer gaps are the caller's absence, and count against nobody.
  Verdict Observe(absl::Time now, const Signs& signs);

  const Pace& pace() const { return pace_; }
  // Whether the verdict may soon depend on `processes` and `has_written`.
  bool NeedsCloserLook() const;
  // How long a gang's processes here have been idle, once their stacks may decide the verdict.
  std::optional<absl::Duration> NeedsStacks() const;
  // In words, if the job is quiet enough for a warning; else empty.
  std::string Suspicion() const;

 private:
  void Learn(int64_t steps);
  bool IsOverdue(absl::Duration lasted, absl::Duration floor) const;
  std::string Lateness() const;
  Verdict JudgeBySteps() const;
  Verdict JudgeWithoutSteps() const;
  bool IsAtWork() const;

  const Rules rules_;
  Pace pace_;
  absl::Time last_look_;
  bool has_stepped_ = false;
  bool is_past_last_step_ = false;
  std::deque<absl::Duration> recent_steps_;
  // How long each has lasted.
  absl::Duration without_step_;
  absl::Duration silent_;
  absl::Duration lifeless_;  // Silent, and writing no file.
  absl::Duration not_busy_;
  absl::Duration idle_;
  absl::Duration waiting_;
  absl::Duration stopped_;
  absl::Duration without_work_ = absl::InfiniteDuration();  // Lifeless, and not seen to be busy.
};

}  // namespace muster

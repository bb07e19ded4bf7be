// Tells the shutdown of a machine, a container or a session from a failure of the ranks. Standard
// library only.
//
// A shutdown sends SIGTERM to every process, in no fixed order. So a rank may have ended, with any
// code, before the supervisor's own signal comes, and it must not be sent a second one as it saves.
#pragma once

#include <sys/signalfd.h>
#include <unistd.h>

#include <chrono>
#include <optional>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

// By SIGTERM or SIGHUP, or with the code that stands for one.
bool EndedOnRequest(const RankExit& exit);

class Shutdown {
 public:
  using Clock = std::chrono::steady_clock;

  // For each of the supervisor's signals. Returns whether the shutdown begins with this one.
  bool Take(const signalfd_siginfo& signal);
  // A sender that has gone, as /bin/kill soon has, may have been the job's. Its signal begins a
  // shutdown only if the agent goes too.
  bool IsInDoubt() const { return !began_at_ && Clock::now() < doubt_until_; }
  // Returns whether the shutdown begins now.
  bool TakeConfirmation();

  // For a rank that has ended though Muster had not signalled it.
  void NoteExit(const RankExit& exit);
  // How long the supervisor's own signal may yet take, if such an end was the start of a shutdown.
  std::chrono::milliseconds TimeToLinger() const;

  // True once, when it seems that the signal has reached the supervisor alone.
  bool TakeDutyToSignal(std::chrono::milliseconds grace);

 private:
  // An agent is stopped before the rest of its machine.
  bool HasAgentGone() const { return ::getppid() != agent_; }

  const pid_t agent_ = ::getppid();
  const Clock::time_point started_at_ = Clock::now();
  Clock::time_point linger_until_;
  Clock::time_point doubt_until_;
  std::optional<Clock::time_point> began_at_;
  uint32_t sender_ = 0;
  bool are_ranks_signalled_ = false;
};

}  // namespace muster::supervisor

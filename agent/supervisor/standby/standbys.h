// A supervisor's standby interpreters: for each rank, a Python that has imported what the rank did,
// and that forks the rank of the job's next attempt. agent/hook/_muster_standby/ is their side.
//
// A fork cannot enter another Landlock domain, or choose its parent. So a supervisor with standbys
// stays when its attempt fails, and runs the next one too.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

class Standbys {
 public:
  // Invalid `agent` for a job that gets none. They last only while the agent holds its end.
  explicit Standbys(Fd agent = {});
  ~Standbys() { EndAll(); }

  // For a new attempt. `plan` must outlive it.
  void Begin(const Plan& plan);
  // Call it often. Gives a rank that has run for long enough a standby, and ends them all if the
  // agent has gone or memory is short.
  void Keep(const Plan::Rank& rank, pid_t process);
  // When Keep next has something to do, in milliseconds, if that is before `usual_ms`.
  int TimeoutMs(int usual_ms) const;
  void NoteExit(pid_t process, int signal);
  bool Includes(pid_t process) const;
  bool empty() const { return standbys_.empty(); }
  void EndAll();

  // Before the supervisor forks a rank: lets that child Ask.
  void Offer(int rank);
  // In that child, which is ready to run `command`. If the standby forks the rank in its place, the
  // child exits. Otherwise it says why not, and this returns.
  void Ask(int rank, const std::vector<std::string>& command);
  // Once that child is reaped: the fork, which now runs as the rank, or 0 if there is none.
  pid_t TakeFork(const Plan::Rank& rank);

  // Between two attempts. Puts the next one's descriptors where protocol.h says, or returns false.
  bool AwaitNextAttempt();

 private:
  using Clock = std::chrono::steady_clock;
  struct Standby {
    pid_t process = 0;
    Fd socket;
  };
  // The asking child names the fork on this pair, and the fork then waits there for the word to go.
  struct Offering {
    Fd own;
    Fd theirs;
  };

  void Start(const Plan::Rank& rank, const Fd& record);
  bool HasAgent();

  Fd agent_;
  const Plan* plan_ = nullptr;
  std::map<int, Standby> standbys_;  // By rank, as are the next three.
  std::map<int, Offering> offers_;
  std::set<int> started_;  // In this attempt.
  std::set<int> killed_;   // For memory, or by a fork that it did not suit. They get no other.
  Clock::time_point start_due_;
  std::map<int, Clock::time_point> looks_due_;
};

}  // namespace muster::supervisor

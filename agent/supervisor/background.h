// Follows what a rank's command leaves running when it ends well, and tells work from idle
// servers. docs/reference/runtime.md gives the rules. Standard library only.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <set>

#include "agent/supervisor/process_facts.h"
#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

class Background {
 public:
  using Clock = std::chrono::steady_clock;

  // The end of a rank, with all that it left behind.
  struct End {
    RankExit exit;
    std::string error_output;  // For the log: what a process that failed wrote elsewhere.
  };

  explicit Background(const Plan& plan);  // `plan` must outlive this object.

  // A rank's command has started, and leads a process group.
  void Started(int rank, pid_t command);
  void Reaped(pid_t command) { commands_.erase(command); }
  // It has exited with 0, and used this much time. The rank's end now comes from Look().
  void Follow(int rank, double cpu_seconds);
  // For every other child of the supervisor that has exited, before it is reaped.
  void NoteExit(pid_t process, int code, int signal);

  bool IsFollowing() const { return !followed_.empty(); }
  // How long Look() can wait; -1 for ever.
  int TimeoutMs() const;
  // Returns the ranks that are over. Idleness ends them only if `may_give_up`.
  std::vector<End> Look(bool may_give_up);

  // The supervisor's own children among the processes of the ranks that it follows.
  std::vector<pid_t> Roots();
  // The commands of those that were given up as idle, masked.
  const std::vector<std::string>& idle() const { return idle_; }
  // A line for a rank's log, once the wait has become long enough to need a word.
  std::optional<std::pair<int, std::string>> TakeNotice();

 private:
  struct Process {
    int rank = 0;
    ProcessFacts facts;
    std::string command;
    std::string error_file;
    int64_t moved_bytes = 0;
    bool has_framework = false;
    Sockets::Use sockets;
    double work_seconds = 0;
    double age_at_command_end = 0;  // In seconds; below 0 if it started later.

    bool IsServer() const { return sockets.listens && !has_framework; }
  };

  std::optional<int> RankOf(const ProcessFacts& facts) const;
  bool MayHaveLeftAny() const;
  void Survey(Clock::time_point now);
  void Update(Process& process, const ProcessFacts& facts, double seconds, Sockets& sockets);
  void AllowForSleeps(int rank, Clock::time_point now);
  double IdleLimitOf(const Process& process) const;
  bool IsTheTraining(const Process& process) const;
  bool IsLastStep(const Process& process) const;
  void GiveUp(std::vector<End>& ends);

  const Plan& plan_;
  int master_port_ = 0;
  std::string events_file_;
  int64_t events_bytes_ = 0;
  std::map<pid_t, int> rank_by_group_;
  std::set<pid_t> commands_;
  std::map<int, bool> followed_;  // By rank: whether its command did no work of its own.
  std::map<int, Clock::time_point> command_ends_;
  std::map<int, End> failures_;
  std::map<pid_t, Process> processes_;
  std::vector<std::string> idle_;
  Clock::time_point followed_at_;
  Clock::time_point surveyed_at_;
  Clock::time_point survey_due_;
  Clock::time_point quiet_since_;
  double work_seconds_ = 0;  // Since then.
  bool has_given_notice_ = false;
};

}  // namespace muster::supervisor

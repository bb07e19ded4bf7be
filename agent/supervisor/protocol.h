// What an agent and muster-supervisor say to each other. Standard library only.
//
// A supervisor outlives its agent, so a later agent must understand every earlier journal.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace muster::supervisor {

// The descriptors that a supervisor starts with.
inline constexpr int kControlFd = 0;  // A FIFO, which has a reader exactly while it lives.
inline constexpr int kPlanFd = 3;
inline constexpr int kLogFd = 4;
inline constexpr int kJournalFd = 5;
inline constexpr int kFirstLockFd = 6;

// Commands on the control FIFO.
inline constexpr char kTerminate = 't';
inline constexpr char kKill = 'k';

struct Plan {
  struct Rank {
    int number = 0;
    std::vector<std::string> environment;  // NAME=VALUE, beside the shared ones.
    std::vector<int> cpus;                 // To bind it to; empty for none.
    bool operator==(const Rank&) const = default;
  };

  int64_t grace_ms = 0;
  int lock_count = 0;
  std::string workdir;
  std::vector<std::string> command;
  std::vector<std::string> environment;
  std::vector<Rank> ranks;
  bool operator==(const Plan&) const = default;
};

// No text in a plan may hold a NUL.
std::string EncodePlan(const Plan& plan);
std::optional<Plan> DecodePlan(std::string_view bytes);

struct RankExit {
  int rank = 0;
  int code = 0;    // 128 plus the signal, if one killed it.
  int signal = 0;  // 0 if it exited by itself.
  bool operator==(const RankExit&) const = default;
};

// What a journal says so far.
struct Journal {
  std::optional<RankExit> failure;  // The first rank to fail before any was signalled.
  bool signalled = false;
  int signalled_exit_code = 0;
  int log_error = 0;  // The errno with which output was first lost.
  bool done = false;  // No process is left, the log is complete and the locks are released.
};

// A journal is lines of text, only ever appended. The digit is the format's version.
inline constexpr std::string_view kStartedLine = "started 1\n";
inline constexpr std::string_view kSignalledLine = "signalled\n";
inline constexpr std::string_view kDoneLine = "done\n";
std::string ExitLine(const RankExit& exit);
std::string LogErrorLine(int error);

// Passes over an unfinished last line, and lines that it does not know.
Journal ParseJournal(std::string_view text);

}  // namespace muster::supervisor

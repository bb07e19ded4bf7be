// What an agent and muster-supervisor say to each other. Standard library only.
//
// A supervisor outlives its agent, so a later agent must understand every earlier journal.
#pragma once

#include <sys/socket.h>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "common/os/fd.h"
#include "common/os/is_under.h"
#include "common/os/unix_ids.h"

namespace muster::supervisor {

// The descriptors that a supervisor starts with.
inline constexpr int kControlFd = 0;  // A FIFO, which has a reader exactly while it lives.
inline constexpr int kPlanFd = 3;
inline constexpr int kLogFd = 4;
inline constexpr int kJournalFd = 5;
inline constexpr int kFirstLockFd = 6;
// With Plan::standby, a socket follows the locks. The next attempt's descriptors may come on it.

// Commands on the control FIFO.
inline constexpr char kTerminate = 't';
inline constexpr char kKill = 'k';
inline constexpr char kFlushAtEnd = 'f';  // The machine is about to go down.
// Puts off SIGKILL for ranks that are saving, by so little that they end soon if the agent goes.
inline constexpr char kGiveMoreTime = 'm';
inline constexpr int kMoreTimeSeconds = 15;

// When a rank fails on a lost connection, the rank at its other end may be just about to exit or to
// print why. So SIGTERM waits this long.
inline constexpr int kSettleMs = 300;

// A shutdown signals every process, in any order. A rank that ended at most this long before the
// supervisor's own signal has ended for the same reason.
inline constexpr int kShutdownSpreadMs = 2000;

// Starts a line of a rank's output about a failure that the shell would have hidden, and is
// followed by "CODE: COMMAND". shell_rules.bash writes it too.
inline constexpr std::string_view kFailureNote = "muster: failed with code ";

// Starts a supervisor in a container.
inline constexpr std::string_view kInsideFlag = "--inside";
// With the pid of a supervisor that waits: shows it the folders of the plan at kPlanFd, and exits.
inline constexpr std::string_view kRenewFlag = "--renew-mounts";
// Follows the folder in the command line of one that may have to name a later attempt's there.
inline constexpr std::string_view kRoomInCommandLine = "                ";

// How a job that runs as the agent is kept from the agent's files and from other jobs.
struct Confinement {
  enum class Way { kMountNamespace, kUserNamespace, kAllowList };
  // An input that the job shares with the node's cache. Only a namespace can protect one.
  struct Link {
    std::string path;
    uint64_t inode = 0;
    std::string source;  // A folder that is mounted at `path`; empty if that holds hard links.
    bool operator==(const Link&) const = default;
  };

  Way way = Way::kAllowList;
  std::vector<std::string> hidden;  // Canonical, and none under another.
  std::vector<std::string> own;     // Folders and links under those, which the job keeps.
  std::vector<Link> links;
  // Its other nodes may be on this machine, where NCCL reaches them through abstract sockets.
  bool has_peers = false;
  std::string read_only;              // A canonical folder, or empty.
  std::vector<std::string> writable;  // Paths under that one.
  bool operator==(const Confinement&) const = default;
};

struct Plan {
  struct Rank {
    int number = 0;
    std::vector<std::string> environment;  // NAME=VALUE, beside the shared ones.
    std::vector<int> cpus;                 // To bind it to; empty for none.
    std::vector<std::string> cgroups;      // The folders of those that it joins.
    std::vector<std::string> standby_cgroups;
    bool operator==(const Rank&) const = default;
  };
  struct Standby {
    int64_t delay_ms = 0;  // From the ranks' start.
    std::string preload;   // The hook's library.
    bool operator==(const Standby&) const = default;
  };

  int64_t grace_ms = 0;
  int lock_count = 0;
  std::string workdir;
  std::vector<std::string> command;
  std::vector<std::string> environment;
  std::vector<Rank> ranks;
  std::vector<std::string> search_first;  // NAME=FOLDER, each put in front of that list of paths.
  std::vector<std::string> secrets;       // To mask.
  int log_limit_kib = 0;
  std::string exec_socket;
  // With an image: what starts the container, and the files that it opens in place of descriptors.
  std::vector<std::string> runtime_command;
  std::vector<std::string> runtime_environment;
  std::string log;
  std::string journal;
  // For a supervisor that root starts: whom its children run as.
  std::optional<UnixIds> account;
  // A shell script, or one with a shebang. The words that run it follow those of `command`.
  std::string script;
  // The job's own NAME=VALUE, over `environment`. Only these have their `$NAME` expanded.
  std::vector<std::string> job_environment;
  // With an image, it is for the supervisor in the container.
  std::optional<Confinement> confinement;
  // If there is one, a connection to the exec socket must start with it.
  std::string exec_key;
  std::optional<Standby> standby;  // Nothing if the ranks get no standby interpreters.
  // Never sent. Set by a supervisor that must not run the job, to say why.
  std::string refusal;
  bool operator==(const Plan&) const = default;
};

// No text in a plan may hold a NUL.
std::string EncodePlan(Plan plan);
std::optional<Plan> DecodePlan(std::string_view bytes);

// One message on a supervisor's exec socket.
struct ExecFrame {
  // To the supervisor.
  static constexpr char kKey = 'k';
  static constexpr char kStart = 's';
  static constexpr char kInput = 'i';
  static constexpr char kEndOfInput = 'z';
  static constexpr char kResize = 'r';  // "ROWS COLUMNS"
  // From it.
  static constexpr char kOutput = 'o';
  static constexpr char kErrors = 'e';
  static constexpr char kExit = 'x';

  char kind = 0;
  std::string data;
};

struct ExecStart {
  int rank = 0;
  std::string size;  // Of its terminal, as in kResize; empty for none.
  std::string term;
  std::vector<std::string> command;
};

std::string EncodeExecFrame(const ExecFrame& frame);
// Both block. A failed write shows in the next read, which gives nothing at the stream's end.
void WriteExecFrame(int socket, const ExecFrame& frame);
std::optional<ExecFrame> ReadExecFrame(int fd);

std::string EncodeExecStart(ExecStart start);
std::optional<ExecStart> DecodeExecStart(std::string_view bytes);

// Binds or connects a socket at a path of any length. Invalid if that fails.
Fd OpenExecSocket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t));

// One message of a Unix socket holds no more.
inline constexpr int kMostPassedFds = 253;
// Never blocks.
bool SendDescriptors(int socket, const std::vector<int>& fds);
// Blocks. Empty at the stream's end.
std::vector<Fd> ReceiveDescriptors(int socket);

struct RankExit {
  int rank = 0;
  int code = 0;    // 128 plus the signal, if one killed it.
  int signal = 0;  // 0 if it exited by itself.
  bool operator==(const RankExit&) const = default;
};

// What a journal says so far. Times are in microseconds since 1970, like the log's.
struct Journal {
  struct End {
    RankExit exit;
    int64_t time = 0;
    bool was_signalled = false;
    bool was_killed = false;  // The supervisor had begun to send SIGKILL.
  };

  bool started = false;
  std::vector<End> ends;            // In order, and one for each rank at most.
  std::optional<RankExit> failure;  // The first rank to fail before any was signalled.
  bool signalled = false;           // Written before the signal, so that no later exit is blamed.
  int64_t signalled_time = 0;
  bool delivered = false;  // Written after it: every rank has been sent SIGTERM.
  bool killed = false;
  int signalled_exit_code = 0;
  std::vector<std::string> ended_idle;  // Commands that the ranks left behind, which did no work.
  int log_error = 0;                    // The errno with which output was first lost.
  std::string pid_namespace;            // As the agent saw it at the launch.
  bool shut_down = false;               // The supervisor was told to end, and not by Muster.
  bool flushed = false;                 // All that the ranks wrote has reached the disk.
  bool stays = false;                   // Once done, the supervisor waits for the next attempt.
  bool done = false;  // No process is left, the log is complete and the locks are released.
};

// A journal is lines of text, only ever appended. The digit is the format's version.
inline constexpr std::string_view kStartedLine = "started 1\n";
inline constexpr std::string_view kSignalledLine = "signalled\n";
inline constexpr std::string_view kDeliveredLine = "delivered\n";
inline constexpr std::string_view kKilledLine = "killed\n";
inline constexpr std::string_view kShutDownLine = "shut-down\n";
inline constexpr std::string_view kFlushedLine = "flushed\n";
inline constexpr std::string_view kPidNamespacePrefix = "pid-namespace ";
inline constexpr std::string_view kStaysLine = "stays\n";
inline constexpr std::string_view kDoneLine = "done\n";
std::string TimeLine(int64_t time);  // It holds for the lines that follow.
std::string ExitLine(const RankExit& exit);
std::string LogErrorLine(int error);
std::string EndedIdleLine(std::string command);

// Passes over an unfinished last line, and lines that it does not know.
Journal ParseJournal(std::string_view text);

}  // namespace muster::supervisor

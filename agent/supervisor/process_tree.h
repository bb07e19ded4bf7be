// Finds and signals a job's processes through /proc. Standard library only.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace muster::supervisor {

// The fields of /proc/PID/stat that are used, as proc(5) describes them.
struct ProcessStat {
  std::string name;
  char state = '?';
  pid_t parent = 0;
  pid_t group = 0;
  int64_t flags = 0;
  int64_t childrens_faults = 0;
  int64_t cpu_ticks = 0;
  int64_t childrens_cpu_ticks = 0;
  int64_t threads = 0;
  int64_t start_ticks = 0;
  int64_t ignored_signals = 0;
};

// Nothing if the process has gone. A thread's file is "task/TID/stat".
std::optional<ProcessStat> ReadStat(pid_t process, const std::string& file = "stat");

std::vector<pid_t> AllProcesses();

// Every living process under `root`.
std::vector<pid_t> Descendants(pid_t root);

// By executable, because a script's process is named after the script.
std::string ProgramOf(pid_t process);
bool IsShell(std::string_view program);
// Such as `tee`.
bool IsFilter(std::string_view program);

// Asks a job's processes to end, and tells when they have.
class Termination {
 public:
  // Sends SIGTERM to each process and, if it is a shell, on through its children. The children of
  // other programs, such as data-loader workers, are left to their parent, and the later stages of
  // a pipeline are left to pass on the last output.
  void Start(std::vector<pid_t> processes);
  // The same for the children of a shell that has gone.
  void StartAmong(const std::vector<pid_t>& siblings);
  // For those that someone else has signalled.
  void Await(const std::vector<pid_t>& processes);
  // Whether a process under `root` should yet end by itself. A wrapper that has died of the signal
  // could not pass it on, so its children get it now.
  bool IsPending(pid_t root);

 private:
  std::set<pid_t> awaited_;
  std::map<pid_t, std::vector<pid_t>> left_to_parent_;
};

// Empty if the process has gone, or is closed to this user.
std::string ReadProcFile(pid_t process, const char* name);

// Its "cmdline" or its "environ".
std::vector<std::string> ReadProcList(pid_t process, const char* name);
// For such a file's "Label: 123".
std::optional<int64_t> NumberAfter(const std::string& text, std::string_view label, int base = 10);
// Read or written, wherever.
int64_t BytesMovedBy(pid_t process);

// Sends the signal if `is_meant` holds, and never to a later process with the same pid.
bool SignalIf(pid_t process, int signal, const std::function<bool()>& is_meant);

// An attempt's processes are known by this variable, whose value belongs to it on one node alone.
inline constexpr std::string_view kMarkPrefix = "MUSTER_EVENTS=";

// Puts a digest of that variable in the calling process's limit on file locks, which Linux ignores.
// Unlike the environment, it passes to every descendant whatever they do.
void MarkAsRank(const std::vector<std::string>& environment);
// Likewise puts the rank's number in the limit on real-time scheduling, far above any real one.
void MarkWithRankNumber(int rank);
// In place of a rank's, for a standby interpreter.
inline constexpr int kStandbyNumber = std::numeric_limits<int>::max();
std::optional<int> RankNumberOf(pid_t process);
// `variable` is NAME=VALUE.
bool HasRankMark(pid_t process, const std::string& variable);
std::vector<pid_t> WithRankMark(const std::string& variable);

// Sends SIGKILL to every process that has the mark or the variable. Returns how many there were.
int KillMarked(const std::string& variable);

}  // namespace muster::supervisor

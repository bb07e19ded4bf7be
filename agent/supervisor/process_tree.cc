#include "agent/supervisor/process_tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <map>
#include <sstream>
#include <string_view>

#include "common/os/fd.h"

namespace muster::supervisor {
namespace {

// `time` is no shell, but it too dies of SIGTERM without passing it on.
constexpr std::string_view kShells[] = {"sh",   "ash", "bash", "busybox", "csh",  "dash",
                                        "fish", "ksh", "mksh", "tcsh",    "time", "zsh"};
// At the head of a pipeline, these feed the training process and are not it.
constexpr std::string_view kFeeders[] = {"awk", "cat",  "curl", "gawk", "grep", "gzip", "mawk",
                                         "sed", "shuf", "tail", "xz",   "yes",  "zstd"};
constexpr std::string_view kFilters[] = {"awk",  "cat", "cut",  "gawk", "grep", "gzip", "head",
                                         "mawk", "sed", "tail", "tee",  "tr",   "ts"};

constexpr rlim_t kRankNumberBase = rlim_t{1} << 50;  // In microseconds, 35 years.

std::string ProcPath(pid_t process, const char* name) {
  return "/proc/" + std::to_string(process) + "/" + name;
}

// Zombies too: a process whose first thread has exited looks like one.
std::map<pid_t, std::vector<pid_t>> ChildrenByParent() {
  std::map<pid_t, std::vector<pid_t>> children;
  for (const pid_t process : AllProcesses()) {
    if (const auto stat = ReadStat(process)) children[stat->parent].push_back(process);
  }
  return children;
}

// 0 if the descriptor is no pipe.
ino_t PipeAt(pid_t process, const char* descriptor) {
  struct stat info = {};
  const bool is_pipe =
      ::stat(ProcPath(process, descriptor).c_str(), &info) == 0 && S_ISFIFO(info.st_mode);
  return is_pipe ? info.st_ino : 0;
}

bool PassesOnOutput(pid_t process, const std::vector<pid_t>& siblings) {
  const ino_t input = PipeAt(process, "fd/0");
  const auto is_upstream = [&](pid_t other) {
    return PipeAt(other, "fd/1") == input && std::ranges::count(kFeeders, ProgramOf(other)) == 0;
  };
  return input != 0 && (IsFilter(ProgramOf(process)) || std::ranges::any_of(siblings, is_upstream));
}

// FNV-1a, which is the same in every release. Always far above any number of locks.
rlim_t MarkOf(std::string_view variable) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : variable) hash = (hash ^ byte) * 0x100000001b3;
  return hash >> 2 | uint64_t{1} << 62;
}

bool IsOnlyAZombie(pid_t process) {
  const std::optional<ProcessStat> stat = ReadStat(process);
  return stat && stat->state == 'Z' && stat->threads == 1;
}

}  // namespace

std::optional<ProcessStat> ReadStat(pid_t process, const std::string& file) {
  // "PID (NAME) STATE PARENT ...", where the name may hold anything.
  std::string text = ReadProcFile(process, file.c_str());
  const size_t name_start = text.find('(') + 1;
  const size_t name_end = text.rfind(") ");
  if (name_end == std::string::npos || name_end + 3 >= text.size()) return std::nullopt;
  int64_t field[34] = {};  // Numbered as in proc(5).
  char* rest = &text[name_end + 3];
  for (size_t i = 4; i < std::size(field); ++i) field[i] = std::strtoll(rest, &rest, 10);
  return ProcessStat{.name = text.substr(name_start, name_end - name_start),
                     .state = text[name_end + 2],
                     .parent = static_cast<pid_t>(field[4]),
                     .group = static_cast<pid_t>(field[5]),
                     .flags = field[9],
                     .childrens_faults = field[11],
                     .cpu_ticks = field[14] + field[15],
                     .childrens_cpu_ticks = field[16] + field[17],
                     .threads = field[20],
                     .start_ticks = field[22],
                     .ignored_signals = field[33]};
}

std::vector<pid_t> AllProcesses() {
  std::vector<pid_t> processes;
  DIR* folder = ::opendir("/proc");
  if (folder == nullptr) return processes;
  while (const dirent* entry = ::readdir(folder)) {
    const auto process = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    if (process > 0) processes.push_back(process);
  }
  ::closedir(folder);
  return processes;
}

std::string ReadProcFile(pid_t process, const char* name) {
  const Fd file(::open(ProcPath(process, name).c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  char buffer[4096];
  for (ssize_t size = 0; (size = ::read(file.get(), buffer, sizeof buffer)) > 0;) {
    content.append(buffer, size);
  }
  return content;
}

std::vector<std::string> ReadProcList(pid_t process, const char* name) {
  std::istringstream text(ReadProcFile(process, name));
  std::vector<std::string> items;
  for (std::string item; std::getline(text, item, '\0');) items.push_back(item);
  return items;
}

std::optional<int64_t> NumberAfter(const std::string& text, std::string_view label, int base) {
  const size_t start = text.find(label);
  if (start == std::string::npos) return std::nullopt;
  return static_cast<int64_t>(std::strtoull(&text[start + label.size()], nullptr, base));
}

int64_t BytesMovedBy(pid_t process) {
  const std::string io = ReadProcFile(process, "io");
  return NumberAfter(io, "rchar:").value_or(0) + NumberAfter(io, "wchar:").value_or(0);
}

std::string ProgramOf(pid_t process) {
  char target[PATH_MAX];
  const ssize_t size = ::readlink(ProcPath(process, "exe").c_str(), target, sizeof target);
  std::string_view path(target, std::max<ssize_t>(size, 0));
  path = path.substr(path.rfind('/') + 1);
  return std::string(path.substr(0, path.find(" (deleted)")));
}

bool IsShell(std::string_view program) { return std::ranges::count(kShells, program) > 0; }

bool IsFilter(std::string_view program) { return std::ranges::count(kFilters, program) > 0; }

std::vector<pid_t> Descendants(pid_t root) {
  std::map<pid_t, std::vector<pid_t>> children = ChildrenByParent();
  std::vector<pid_t> found = std::exchange(children[root], {});
  for (size_t i = 0; i < found.size(); ++i) {
    for (const pid_t child : std::exchange(children[found[i]], {})) found.push_back(child);
  }
  return found;
}

// A generation at a time, since each takes a walk through all of /proc.
void Termination::Start(std::vector<pid_t> processes) {
  while (!processes.empty()) {
    Await(processes);
    std::set<pid_t> shells;
    for (const pid_t process : processes) {
      if (!IsShell(ProgramOf(process))) continue;
      shells.insert(process);
      // Stopped, a shell cannot start its next command between the listing and the signal.
      ::kill(process, SIGSTOP);
    }
    std::map<pid_t, std::vector<pid_t>> children = ChildrenByParent();
    std::vector<pid_t> next;
    for (const pid_t process : processes) {
      for (const pid_t child : children[process]) {
        if (!shells.contains(process)) {
          left_to_parent_[process].push_back(child);
        } else if (PassesOnOutput(child, children[process])) {
          awaited_.insert(child);
        } else {
          next.push_back(child);
        }
      }
      ::kill(process, SIGTERM);
      ::kill(process, SIGCONT);
    }
    processes = std::move(next);
  }
}

void Termination::StartAmong(const std::vector<pid_t>& siblings) {
  std::vector<pid_t> next = siblings;
  std::erase_if(next, [&](pid_t process) { return PassesOnOutput(process, siblings); });
  Await(siblings);
  Start(std::move(next));
}

void Termination::Await(const std::vector<pid_t>& processes) {
  awaited_.insert(processes.begin(), processes.end());
}

bool Termination::IsPending(pid_t root) {
  if (awaited_.empty()) return false;
  const std::vector<pid_t> descendants = Descendants(root);
  const std::set<pid_t> living(descendants.begin(), descendants.end());
  const auto is_living = [&](pid_t process) { return living.contains(process); };
  std::vector<pid_t> orphans;
  std::erase_if(left_to_parent_, [&](const auto& family) {
    if (is_living(family.first)) return false;
    std::ranges::copy_if(family.second, std::back_inserter(orphans), is_living);
    return true;
  });
  Start(std::move(orphans));
  return std::ranges::any_of(awaited_, is_living);
}

bool SignalIf(pid_t process, int signal, const std::function<bool()>& is_meant) {
  // The same on every architecture, and missing from old headers.
  constexpr int kPidfdSendSignal = 424;
  // The folder stands for the process that had the pid when it was opened.
  const Fd handle(::open(ProcPath(process, "").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!handle.valid() || !is_meant()) return false;
  if (::syscall(kPidfdSendSignal, handle.get(), signal, nullptr, 0) == 0) return true;
  // Linux before 5.1, or a sandbox, has only the pid to go by.
  return errno != ESRCH && is_meant() && ::kill(process, signal) == 0;
}

void MarkAsRank(const std::vector<std::string>& environment) {
  for (const std::string& variable : environment) {
    rlimit limit = {};
    if (!variable.starts_with(kMarkPrefix) || ::getrlimit(RLIMIT_LOCKS, &limit) != 0) continue;
    limit.rlim_cur = MarkOf(variable);
    ::setrlimit(RLIMIT_LOCKS, &limit);
  }
}

void MarkWithRankNumber(int rank) {
  rlimit limit = {};
  if (::getrlimit(RLIMIT_RTTIME, &limit) != 0) return;
  limit.rlim_cur = kRankNumberBase + rank;
  ::setrlimit(RLIMIT_RTTIME, &limit);
}

std::optional<int> RankNumberOf(pid_t process) {
  const rlim_t limit =
      NumberAfter(ReadProcFile(process, "limits"), "Max realtime timeout").value_or(0);
  if (limit < kRankNumberBase || limit > kRankNumberBase + INT_MAX) return std::nullopt;
  return static_cast<int>(limit - kRankNumberBase);
}

bool HasRankMark(pid_t process, const std::string& variable) {
  // The real uid is what prlimit goes by, so whoever impersonates the job's account reads /proc.
  if (::geteuid() != ::getuid()) {
    struct stat info = {};
    return ::stat(ProcPath(process, "").c_str(), &info) == 0 && info.st_uid == ::geteuid() &&
           ReadProcFile(process, "limits").find(" " + std::to_string(MarkOf(variable)) + " ") !=
               std::string::npos;
  }
  rlimit limit = {};
  return ::prlimit(process, RLIMIT_LOCKS, nullptr, &limit) == 0 &&
         limit.rlim_cur == MarkOf(variable);
}

std::vector<pid_t> WithRankMark(const std::string& variable) {
  std::vector<pid_t> processes = AllProcesses();
  std::erase_if(processes, [&](pid_t process) { return !HasRankMark(process, variable); });
  return processes;
}

int KillMarked(const std::string& variable) {
  const std::string entry = '\0' + variable + '\0';
  return static_cast<int>(std::ranges::count_if(AllProcesses(), [&](pid_t process) {
    return SignalIf(process, SIGKILL, [&] {
      if (HasRankMark(process, variable)) return !IsOnlyAZombie(process);
      return ('\0' + ReadProcFile(process, "environ")).find(entry) != std::string::npos;
    });
  }));
}

}  // namespace muster::supervisor

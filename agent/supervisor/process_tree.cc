#include "agent/supervisor/process_tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string_view>

#include "common/os/fd.h"

namespace muster::supervisor {
namespace {

// `time` is no shell, but it too dies of SIGTERM without passing it on.
constexpr std::string_view kShells[] = {"sh",   "ash", "bash", "busybox", "csh",  "dash",
                                        "fish", "ksh", "mksh", "tcsh",    "time", "zsh"};
constexpr std::string_view kFilters[] = {"awk",  "cat", "cut",  "gawk", "grep", "gzip", "head",
                                         "mawk", "sed", "tail", "tee",  "tr",   "ts"};

std::string ProcPath(pid_t process, const char* name) {
  return "/proc/" + std::to_string(process) + "/" + name;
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

// Zombies too: a process whose first thread has exited looks like one.
std::map<pid_t, std::vector<pid_t>> ChildrenByParent() {
  std::map<pid_t, std::vector<pid_t>> children;
  for (const pid_t process : AllProcesses()) {
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    const std::string stat = ReadProcFile(process, "stat");
    const size_t name_end = stat.rfind(") ");
    if (name_end == std::string::npos || name_end + 4 >= stat.size()) continue;
    children[static_cast<pid_t>(std::strtol(&stat[name_end + 4], nullptr, 10))].push_back(process);
  }
  return children;
}

// By executable, because a script's process is named after the script.
std::string ProgramOf(pid_t process) {
  char target[PATH_MAX];
  const ssize_t size = ::readlink(ProcPath(process, "exe").c_str(), target, sizeof target);
  std::string_view path(target, std::max<ssize_t>(size, 0));
  path = path.substr(path.rfind('/') + 1);
  return std::string(path.substr(0, path.find(" (deleted)")));
}

bool ReadsFromPipe(pid_t process) {
  struct stat input = {};
  return ::stat(ProcPath(process, "fd/0").c_str(), &input) == 0 && S_ISFIFO(input.st_mode);
}

}  // namespace

std::vector<pid_t> Descendants(pid_t root) {
  std::map<pid_t, std::vector<pid_t>> children = ChildrenByParent();
  std::vector<pid_t> found = std::exchange(children[root], {});
  for (size_t i = 0; i < found.size(); ++i) {
    for (const pid_t child : std::exchange(children[found[i]], {})) found.push_back(child);
  }
  return found;
}

void TerminateThroughShells(pid_t process, std::set<pid_t>& awaited) {
  awaited.insert(process);
  const std::string program = ProgramOf(process);
  const bool is_shell = std::ranges::count(kShells, program) > 0;
  // Stopped, a shell cannot start its next command between the listing and the signal.
  if (is_shell) ::kill(process, SIGSTOP);
  const std::vector<pid_t> children = is_shell ? ChildrenByParent()[process] : std::vector<pid_t>();
  if (std::ranges::count(kFilters, program) > 0 && ReadsFromPipe(process)) return;
  ::kill(process, SIGTERM);
  ::kill(process, SIGCONT);
  for (const pid_t child : children) TerminateThroughShells(child, awaited);
}

int KillMarked(const std::string& variable) {
  const std::string entry = '\0' + variable + '\0';
  int count = 0;
  for (const pid_t process : AllProcesses()) {
    const std::string environment = '\0' + ReadProcFile(process, "environ");
    if (environment.find(entry) != std::string::npos && ::kill(process, SIGKILL) == 0) ++count;
  }
  return count;
}

}  // namespace muster::supervisor

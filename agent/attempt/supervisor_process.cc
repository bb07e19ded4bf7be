#include "agent/attempt/supervisor_process.h"

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/supervisor/process_tree.h"
#include "common/os/impersonation.h"

namespace muster {
namespace {

// Those after the name in /proc/PID/stat.
enum StatField { kState = 0, kParent = 1, kStartTicks = 19 };

std::string StatOf(pid_t process, StatField field) {
  const std::string stat = supervisor::ReadProcFile(process, "stat");
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return "";
  const std::vector<std::string> fields = absl::StrSplit(stat.substr(name_end + 2), ' ');
  return fields.size() > field ? fields[field] : "";
}

// Empty unless the process is a supervisor.
std::string FolderOf(pid_t process) {
  const std::vector<std::string> words =
      absl::StrSplit(supervisor::ReadProcFile(process, "cmdline"), '\0', absl::SkipEmpty());
  return words.size() == 2 && words[0].ends_with("/muster-supervisor") ? words[1] : "";
}

}  // namespace

std::optional<SupervisorProcess> SupervisorProcess::Find(const fs::path& own) {
  const RevertToSelf agent;
  std::vector<pid_t> found = supervisor::AllProcesses();
  std::erase_if(found, [&](pid_t process) { return FolderOf(process) != own.native(); });
  // Its forks, which serve `muster exec`, have the same command line.
  for (const pid_t process : found) {
    const std::string parent = StatOf(process, kParent);
    if (std::ranges::none_of(found, [&](pid_t other) { return absl::StrCat(other) == parent; })) {
      return SupervisorProcess(process, own);
    }
  }
  return std::nullopt;
}

bool SupervisorProcess::IsStopped() const {
  const RevertToSelf agent;
  const std::string state = StatOf(id_, kState);
  return state == "T" || state == "t";
}

std::vector<pid_t> SupervisorProcess::Descendants() const {
  std::vector<pid_t> found = supervisor::Descendants(id_);
  std::erase_if(found, [](pid_t process) { return StatOf(process, kState) == "Z"; });
  return found;
}

std::vector<pid_t> SupervisorProcess::Children() const {
  std::vector<pid_t> found = Descendants();
  std::erase_if(found, [&](pid_t each) { return StatOf(each, kParent) != absl::StrCat(id_); });
  return found;
}

void SupervisorProcess::Signal(int signal) const {
  const RevertToSelf agent;
  supervisor::SignalIf(id_, signal, [&] { return FolderOf(id_) == own_.native(); });
}

void SupervisorProcess::ContinueDescendants() const {
  for (const pid_t process : Descendants()) {
    supervisor::SignalIf(process, SIGCONT, [&] { return StatOf(process, kState) == "T"; });
  }
}

void ContinueSupervisorsUnder(const fs::path& folder) {
  for (const pid_t process : supervisor::AllProcesses()) {
    const std::string own = FolderOf(process);
    if (own.starts_with(folder.native() + "/")) SupervisorProcess(process, own).Signal(SIGCONT);
  }
}

const std::string& PidNamespace() {
  // The kernel reuses a namespace's number, so the start of its first process goes with it.
  static const std::string& name = *new std::string([] {
    const RevertToSelf agent;
    std::error_code ignored;
    return absl::StrCat(fs::read_symlink("/proc/self/ns/pid", ignored).native(), "@",
                        StatOf(1, kStartTicks));
  }());
  return name;
}

}  // namespace muster

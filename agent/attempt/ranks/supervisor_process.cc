#include "agent/attempt/ranks/supervisor_process.h"

#include <csignal>

#include "absl/strings/str_cat.h"
#include "agent/supervisor/process_tree.h"
#include "common/os/impersonation.h"

namespace muster {
namespace {

supervisor::ProcessStat StatOf(pid_t process) {
  return supervisor::ReadStat(process).value_or(supervisor::ProcessStat());
}

// Empty unless the process is a supervisor.
std::string FolderOf(pid_t process) {
  const std::vector<std::string> words = supervisor::ReadProcList(process, "cmdline");
  return words.size() >= 2 && words[0].ends_with("/muster-supervisor") ? words[1] : "";
}

}  // namespace

std::optional<SupervisorProcess> SupervisorProcess::Find(const fs::path& own) {
  const RevertToSelf agent;
  std::vector<pid_t> found = supervisor::AllProcesses();
  std::erase_if(found, [&](pid_t process) { return FolderOf(process) != own.native(); });
  // Its forks, which serve `muster exec`, have the same command line.
  for (const pid_t process : found) {
    if (std::ranges::count(found, StatOf(process).parent) == 0)
      return SupervisorProcess(process, own);
  }
  return std::nullopt;
}

bool SupervisorProcess::IsStopped() const {
  const RevertToSelf agent;
  const char state = StatOf(id_).state;
  return state == 'T' || state == 't';
}

std::vector<pid_t> SupervisorProcess::Descendants() const {
  std::vector<pid_t> found = supervisor::Descendants(id_);
  std::erase_if(found, [](pid_t process) {
    return StatOf(process).state == 'Z' ||
           supervisor::RankNumberOf(process) == supervisor::kStandbyNumber;
  });
  return found;
}

std::vector<pid_t> SupervisorProcess::Children() const {
  std::vector<pid_t> found = Descendants();
  std::erase_if(found, [&](pid_t each) { return StatOf(each).parent != id_; });
  return found;
}

void SupervisorProcess::Signal(int signal) const {
  const RevertToSelf agent;
  supervisor::SignalIf(id_, signal, [&] { return FolderOf(id_) == own_.native(); });
}

void SupervisorProcess::ContinueDescendants() const {
  for (const pid_t process : Descendants()) {
    supervisor::SignalIf(process, SIGCONT, [&] { return StatOf(process).state == 'T'; });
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
    const auto first = supervisor::ReadStat(1);
    return absl::StrCat(fs::read_symlink("/proc/self/ns/pid", ignored).native(), "@",
                        first ? absl::StrCat(first->start_ticks) : "");
  }());
  return name;
}

}  // namespace muster

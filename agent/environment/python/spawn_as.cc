#include "agent/environment/python/spawn_as.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "common/os/exec_words.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// By number, since the C library's functions would wait for threads that the child does not have.
bool TakeForGood(const UnixIds& ids) {
  return ::syscall(SYS_setgroups, ids.groups.size(), ids.groups.data()) == 0 &&
         ::syscall(SYS_setresgid, ids.gid, ids.gid, ids.gid) == 0 &&
         ::syscall(SYS_setresuid, ids.uid, ids.uid, ids.uid) == 0 &&
         ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

}  // namespace

// posix_spawn cannot change the real ids. So this is a fork without its handlers, whose child makes
// only system calls.
absl::StatusOr<pid_t> SpawnAs(const UnixIds& ids, const SpawnOptions& options) {
  std::vector<std::string> command = options.command;
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) {
    variables.push_back(absl::StrCat(name, "=", value));
  }
  const std::vector<char*> arguments = Pointers(command);
  const std::vector<char*> environment = Pointers(variables);
  ASSIGN_OR_RETURN(const Fd nothing, OpenFile("/dev/null", O_RDWR));
  const int count = static_cast<int>(options.descriptors.size());
  std::vector<Fd> sources;  // Above the targets.
  sources.reserve(count);
  for (const int source : options.descriptors) {
    sources.emplace_back(::fcntl(source < 0 ? nothing.get() : source, F_DUPFD_CLOEXEC, count));
  }
  sigset_t none;
  ::sigemptyset(&none);
  const auto child = static_cast<pid_t>(::syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
  if (child < 0) return FileError("start", command.front());
  if (child > 0) return child;
  ::setsid();
  for (int target = 0; target < count; ++target) ::dup2(sources[target].get(), target);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  if (::chdir("/") == 0 && TakeForGood(ids)) {
    ::execve(arguments.front(), arguments.data(), environment.data());
  }
  ::_exit(126);
}

}  // namespace muster

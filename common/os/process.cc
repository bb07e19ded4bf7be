#include "common/os/process.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/os/exec_words.h"

namespace muster {
namespace {

// `sources` become the child's descriptors 0, 1 and so on. Both return -1 and set errno on failure.
pid_t SpawnAsSelf(char* const* arguments, char* const* variables, const std::vector<Fd>& sources) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int target = 0; target < std::ssize(sources); ++target) {
    ::posix_spawn_file_actions_adddup2(&actions, sources[target].get(), target);
  }
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error =
      ::posix_spawn(&child, arguments[0], &actions, &attributes, arguments, variables);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  errno = error;
  return error == 0 ? child : -1;
}

// posix_spawn cannot change the real ids. So this is a fork without its handlers, whose child makes
// only system calls: the C library's setuid would wait for threads that the child does not have.
pid_t SpawnAs(const UnixIds& ids, char* const* arguments, char* const* variables,
              const std::vector<Fd>& sources) {
  sigset_t none;
  ::sigemptyset(&none);
  const auto child = static_cast<pid_t>(::syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
  if (child != 0) return child;
  ::setsid();
  for (int target = 0; target < std::ssize(sources); ++target)
    ::dup2(sources[target].get(), target);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  if (::chdir("/") == 0 && ::syscall(SYS_setgroups, ids.groups.size(), ids.groups.data()) == 0 &&
      ::syscall(SYS_setresgid, ids.gid, ids.gid, ids.gid) == 0 &&
      ::syscall(SYS_setresuid, ids.uid, ids.uid, ids.uid) == 0 &&
      ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) {
    ::execve(arguments[0], arguments, variables);
  }
  ::_exit(126);
}

}  // namespace

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.insert(absl::StrSplit(*entry, absl::MaxSplits('=', 1)));
  }
  return environment;
}

std::vector<std::string> Flattened(const Environment& environment) {
  std::vector<std::string> entries;
  entries.reserve(environment.size());
  for (const auto& [name, value] : environment) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

fs::path SiblingProgram(std::string_view name) {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

std::optional<fs::path> FindProgram(const std::string& name, const Environment& environment) {
  std::vector<fs::path> candidates;
  if (name.find('/') != std::string::npos) {
    candidates.push_back(fs::absolute(name));
  } else if (const auto list = environment.find("PATH"); list != environment.end()) {
    for (const std::string_view folder : absl::StrSplit(list->second, ':')) {
      if (folder.starts_with('/')) candidates.push_back(fs::path(folder) / name);
    }
  }
  for (const fs::path& path : candidates) {
    std::error_code ignored;
    if (fs::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

absl::StatusOr<pid_t> Spawn(const SpawnOptions& options) {
  // Each source is first moved above the targets, so that no dup2 overwrites a later source.
  const Fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  const int count = static_cast<int>(options.descriptors.size());
  std::vector<Fd> sources;
  sources.reserve(count);
  for (const int source : options.descriptors) {
    sources.emplace_back(::fcntl(source < 0 ? nothing.get() : source, F_DUPFD_CLOEXEC, count));
  }
  std::vector<std::string> command = options.command;
  std::vector<std::string> environment = Flattened(options.environment);
  const std::vector<char*> arguments = Pointers(command);
  const std::vector<char*> variables = Pointers(environment);
  const pid_t child = options.ids
                          ? SpawnAs(*options.ids, arguments.data(), variables.data(), sources)
                          : SpawnAsSelf(arguments.data(), variables.data(), sources);
  if (child < 0) return FileError("start", command.front());
  return child;
}

int Reap(pid_t child) {
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

absl::StatusOr<Pipe> MakePipe() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return FileError("make", "a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

}  // namespace muster

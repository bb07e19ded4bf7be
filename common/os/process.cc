#include "common/os/process.h"

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/os/exec_words.h"

namespace muster {

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.insert(absl::StrSplit(*entry, absl::MaxSplits('=', 1)));
  }
  return environment;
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
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  const int count = static_cast<int>(options.descriptors.size());
  // Each source is first moved above the targets, so that no dup2 overwrites a later source.
  std::vector<Fd> sources;
  for (int target = 0; target < count; ++target) {
    if (const int source = options.descriptors[target]; source < 0) {
      ::posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0);
    } else {
      sources.emplace_back(::fcntl(source, F_DUPFD_CLOEXEC, count));
      ::posix_spawn_file_actions_adddup2(&actions, sources.back().get(), target);
    }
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

  std::vector<std::string> command = options.command;
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) {
    variables.push_back(absl::StrCat(name, "=", value));
  }
  pid_t child = 0;
  const int error = ::posix_spawn(&child, command.front().c_str(), &actions, &attributes,
                                  Pointers(command).data(), Pointers(variables).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return FileError("start", command.front(), {error, std::generic_category()});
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

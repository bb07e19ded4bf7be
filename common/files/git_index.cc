#include "common/files/git_index.h"

#include <sys/mman.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/tree.h"
#include "common/os/process.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// Git sets these for its hooks, and they would lead to another repository.
constexpr const char* kRepositoryVariables[] = {"GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE",
                                                "GIT_WORK_TREE"};

// In a worktree or a submodule, .git is a file that leads to the index.
bool HasIndex(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / ".git", ignored) ||
         fs::exists(folder / ".git/index", ignored);
}

bool IsInRepository(fs::path folder) {
  std::error_code ignored;
  while (!fs::exists(folder / ".git", ignored) && folder.has_relative_path()) {
    folder = folder.parent_path();
  }
  return HasIndex(folder);
}

}  // namespace

absl::StatusOr<std::string> RunGit(const fs::path& folder, std::vector<std::string> arguments) {
  Environment environment = CurrentEnvironment();
  for (const char* name : kRepositoryVariables) environment.erase(name);
  const std::optional<fs::path> git = FindProgram("git", environment);
  if (!git) return absl::NotFoundError("git is not on the PATH");
  const Fd out(::memfd_create("tracked", MFD_CLOEXEC));
  const Fd errors(::memfd_create("errors", MFD_CLOEXEC));
  // A repository's own config could otherwise name a program to run.
  arguments.insert(arguments.begin(), {*git, "-C", folder, "-c", "core.fsmonitor="});
  ASSIGN_OR_RETURN(const pid_t child, Spawn({.command = std::move(arguments),
                                             .environment = std::move(environment),
                                             .descriptors = {-1, out.get(), errors.get()}}));
  if (Reap(child) != 0) {
    const std::string said = ReadAt(errors, 0, kKiB, "git's errors").value_or("");
    return absl::UnknownError("git failed: " + Printable(said.substr(0, said.find('\n'))));
  }
  const int64_t size = ::lseek(out.get(), 0, SEEK_END);
  if (size > kMaxTreeBytes) return absl::OutOfRangeError("git's list is past the limit of 256 MiB");
  return ReadAt(out, 0, size, "git's list");
}

bool GitIndex::Tracks(const std::string& path) {
  fs::path folder = fs::path(path).parent_path();
  for (; visited_.insert(folder).second; folder = folder.parent_path()) Load(folder);
  const auto inside = paths_.lower_bound(path + "/");
  return paths_.contains(path) || (inside != paths_.end() && IsUnder(*inside, path));
}

void GitIndex::Load(const fs::path& folder) {
  if (!(folder.empty() ? IsInRepository(root_) : HasIndex(root_ / folder))) return;
  const absl::StatusOr<std::string> listing = RunGit(root_ / folder, {"ls-files", "-z"});
  status_.Update(listing.status());
  if (!listing.ok()) return;
  for (const std::string_view path : absl::StrSplit(*listing, '\0', absl::SkipEmpty())) {
    paths_.insert(folder / path);
  }
}

}  // namespace muster

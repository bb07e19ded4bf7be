#include "common/files/workdir/git.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/files/tree.h"
#include "common/os/run_program.h"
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

// Where a file of one line leads, or else `folder`.
fs::path Follow(const fs::path& folder, const fs::path& file, std::string_view prefix) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return folder;
  const std::string line = ReadFile(file, 8 * kKiB).value_or("");
  return file.parent_path() / absl::StripPrefix(absl::StripTrailingAsciiWhitespace(line), prefix);
}

// What git prints for these arguments in `folder`, up to 256 MiB.
absl::StatusOr<std::string> RunGit(const fs::path& folder, std::vector<std::string> arguments) {
  Environment environment = CurrentEnvironment();
  for (const char* name : kRepositoryVariables) environment.erase(name);
  const std::optional<fs::path> git = FindProgram("git", environment);
  if (!git) return absl::NotFoundError("git is not on the PATH");
  // A repository's own config could otherwise name a program to run.
  arguments.insert(arguments.begin(), {*git, "-C", folder, "-c", "core.fsmonitor="});
  absl::StatusOr<ProgramResult> ran = RunProgram({.command = std::move(arguments),
                                                  .environment = std::move(environment),
                                                  .max_bytes = kMaxTreeBytes});
  if (absl::IsOutOfRange(ran.status())) {
    return absl::OutOfRangeError("git's list is past the limit of 256 MiB");
  }
  RETURN_IF_ERROR(ran.status());
  if (ran->exit_code == 0) return std::move(ran->output);
  const std::string said = ran->errors.substr(0, std::min<size_t>(ran->errors.find('\n'), kKiB));
  return absl::UnknownError("git failed: " + Printable(said));
}

}  // namespace

// Git is not asked: it may be missing, or refuse a repository of another account.
fs::path RepositoryExcludeFile(const fs::path& top) {
  const fs::path own = Follow(top / ".git", top / ".git", "gitdir: ");
  return Follow(own, own / "commondir", "") / "info/exclude";
}

fs::path GlobalExcludeFile(const fs::path& folder) {
  const absl::StatusOr<std::string> named =
      RunGit(folder, {"config", "-z", "--path", "--get", "core.excludesFile"});
  if (named.ok()) return folder / named->substr(0, named->find('\0'));
  const char* config = std::getenv("XDG_CONFIG_HOME");
  if (config != nullptr && *config != '\0') return fs::path(config) / "git/ignore";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? fs::path(home) / ".config/git/ignore" : fs::path();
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

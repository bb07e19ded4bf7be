#include "common/files/git_excludes.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/files/git_index.h"
#include "common/text/units.h"

namespace muster {
namespace {

// Where a file of one line leads, or else `folder`.
fs::path Follow(const fs::path& folder, const fs::path& file, std::string_view prefix) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return folder;
  const std::string line = ReadFile(file, 8 * kKiB).value_or("");
  return file.parent_path() / absl::StripPrefix(absl::StripTrailingAsciiWhitespace(line), prefix);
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

}  // namespace muster

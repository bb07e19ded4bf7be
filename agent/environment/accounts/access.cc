#include "agent/environment/accounts/access.h"

#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/os/impersonation.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// From the top, and ending with the path itself.
std::vector<fs::path> WayTo(const fs::path& path) {
  std::vector<fs::path> way;
  for (const fs::path& name : path) {
    if (!name.empty()) way.push_back(way.empty() ? name : way.back() / name);
  }
  return way;
}

}  // namespace

std::optional<fs::path> WhatBlocks(const fs::path& path, int mode) {
  if (MayAccess(path, mode) || errno != EACCES) return std::nullopt;
  // A link, such as a virtual environment's python, may be what leads into a closed folder.
  const fs::path real = [&] {
    const RevertToSelf agent;
    std::error_code ignored;
    return fs::weakly_canonical(path, ignored);
  }();
  for (const fs::path& route : {path, real}) {
    for (const fs::path& folder : WayTo(route.parent_path())) {
      std::error_code ignored;
      if (fs::is_directory(folder, ignored) && !MayAccess(folder, X_OK)) return folder;
    }
  }
  return path;
}

absl::Status CheckAccess(std::string_view account, std::string_view what, const fs::path& path,
                         int mode) {
  const std::optional<fs::path> obstacle = WhatBlocks(path, mode);
  if (!obstacle) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the account ", Printable(account), " cannot reach ", what, " at ", Printable(path.native()),
      ", because ", Printable(obstacle->native()),
      " is closed to it; move it or open the way, or start the agent with `--run-as self`"));
}

fs::path StablePrefixOf(const fs::path& path) {
  const std::vector<fs::path> way = WayTo(path);
  for (size_t i = 1; i < way.size(); ++i) {
    struct stat folder = {};
    struct stat entry = {};
    if (::lstat(way[i - 1].c_str(), &folder) != 0 || ::lstat(way[i].c_str(), &entry) != 0 ||
        S_ISLNK(entry.st_mode) || folder.st_uid == ::geteuid()) {
      return way[i - 1];
    }
    const bool is_held_fast = (folder.st_mode & S_ISVTX) != 0 && entry.st_uid != ::geteuid();
    if (MayAccess(way[i - 1], W_OK) && !is_held_fast) return way[i - 1];
  }
  return path;
}

std::optional<fs::path> WhatOthersCanChange(const fs::path& path) {
  std::error_code ignored;
  for (const fs::path& route : {path, fs::weakly_canonical(path, ignored)}) {
    for (const fs::path& part : WayTo(route)) {
      struct stat info = {};
      if (::stat(part.c_str(), &info) != 0) break;
      const bool is_open =
          (info.st_mode & S_IWOTH) != 0 || ((info.st_mode & S_IWGRP) != 0 && info.st_gid != 0);
      const bool is_sticky = (info.st_mode & S_ISVTX) != 0 && part != route;
      if (info.st_uid != 0 || (is_open && !is_sticky)) return part;
    }
  }
  return std::nullopt;
}

}  // namespace muster

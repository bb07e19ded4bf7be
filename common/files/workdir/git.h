// What git knows of a workdir: the files that it tracks, and its ignore files outside the tree.
#pragma once

#include <set>
#include <string>

#include "absl/status/status.h"
#include "common/os/files.h"

namespace muster {

// The info/exclude of the repository, worktree or submodule whose top is `top`. It may not exist.
fs::path RepositoryExcludeFile(const fs::path& top);

// What core.excludesFile names in `folder`, or else git's default. It may be empty, or not exist.
fs::path GlobalExcludeFile(const fs::path& folder);

// The tracked paths of the repositories that a walk from `root` passes. Git is run once for each
// repository that is asked about. Not thread-safe.
class GitIndex {
 public:
  explicit GitIndex(fs::path root) : root_(std::move(root)) {}

  // Whether `path`, relative to the root, is a tracked file or submodule, or a folder with one.
  bool Tracks(const std::string& path);

  // The first failure of git's. Nothing in that repository counts as tracked.
  const absl::Status& status() const { return status_; }

 private:
  void Load(const fs::path& folder);

  const fs::path root_;
  std::set<fs::path> visited_;  // Folders, relative to the root.
  std::set<std::string> paths_;
  absl::Status status_;
};

}  // namespace muster

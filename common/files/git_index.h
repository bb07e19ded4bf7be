// Asks git which files it tracks.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/files.h"

namespace muster {

// What git prints for these arguments in `folder`, up to 256 MiB.
absl::StatusOr<std::string> RunGit(const fs::path& folder, std::vector<std::string> arguments);

// The tracked paths of the repositories that a walk from `root` passes. Git is run once for each
// repository that is asked about.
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

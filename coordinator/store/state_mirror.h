// A durable copy of files in the state folder, for coordinators that share no folder. The folder is
// then only the leader's cache. Paths are those in the folder. Thread-safe.
//
// This class itself keeps nothing, which is right where the folder is the files' home.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/files.h"

namespace muster {

class StateMirror {
 public:
  static StateMirror& None() {
    static StateMirror none;
    return none;
  }
  virtual ~StateMirror() = default;

  // Call it before the same is appended to the file, which ends at `offset`.
  virtual absl::Status Append(const fs::path& /*file*/, int64_t /*offset*/,
                              std::string_view /*data*/) {
    return absl::OkStatus();
  }
  // Takes all of a file, or of the files under a folder, as they are now.
  virtual absl::Status Save(const fs::path& /*path*/) { return absl::OkStatus(); }
  // These two also take a file or a folder. Fetch replaces what the state folder has there.
  virtual absl::Status Remove(const fs::path& /*path*/) { return absl::OkStatus(); }
  virtual absl::Status Fetch(const fs::path& /*path*/) { return absl::OkStatus(); }
  // The names of a folder's entries.
  virtual absl::StatusOr<std::vector<std::string>> NamesIn(const fs::path& /*folder*/) {
    return std::vector<std::string>();
  }
};

}  // namespace muster

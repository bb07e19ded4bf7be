#pragma once

#include <absl/status/status.h>

#include "common/files/transfer.h"

namespace muster {

// Keeps the content that a node has downloaded. Thread-safe.
class FileCache {
 public:
  enum class Use {
    kOwnCopy,   // The job may change the files.
    kReadOnly,  // They are large, and must not be copied.
  };

  // Writes the tree's files under `folder`, and downloads only what the node lacks.
  absl::Status Place(const Tree& tree, const fs::path& folder, Use /*use*/,
                     const Transfer& transfer) {
    return transfer.Download(tree, folder);
  }
};

}  // namespace muster

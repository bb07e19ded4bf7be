// Remembers files' digests from one run to the next, so that large data is read once.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/files/scan.h"

namespace muster {

// For the files under one root. A cache that cannot be read or written only costs time.
class DigestCache {
 public:
  // An empty `folder` keeps nothing.
  DigestCache(const fs::path& folder, const fs::path& root);

  // Fills in the digests of the files that are as they were.
  void Recall(LocalFiles& files) const;
  // Hashes the other files. Each is noted at once, so an interruption loses little.
  absl::Status Hash(LocalFiles& files, const ByteCounter& count,
                    const HashedListener& on_hashed = nullptr) const;
  void Forget() const;

 private:
  Fd Rewrite(const LocalFiles& files) const;

  fs::path path_;
};

}  // namespace muster

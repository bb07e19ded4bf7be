#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "agent/storage/blob_cache.h"

namespace muster {

// Large inputs, each laid out once as a folder that jobs see through a read-only mount. So using
// one again takes no work for each file. Thread-safe.
class TreeCache {
 public:
  // In the folder at which a job mounts a tree. While it exists, the tree stays.
  static constexpr std::string_view kPinName = ".muster-input";

  explicit TreeCache(fs::path folder) : folder_(std::move(folder)) {}

  struct Pinned {
    fs::path folder;
    int64_t bytes = 0;  // Of the whole tree.
  };
  bool MayHave(const std::string& digest) const;
  // Nothing unless the tree is here, is whole, and has the folder `top`. `mount_point` is the
  // job's.
  std::optional<Pinned> Pin(const std::string& digest, const std::string& top,
                            const fs::path& mount_point);

  // Lays the tree out with `place`, unless it is here by now. `place` returns the size of the files
  // that it has copied. It leaves alone a damaged tree that a job still uses.
  absl::Status Build(const std::string& digest, const Tree& tree, const Transfer& transfer,
                     const std::function<absl::StatusOr<int64_t>(const fs::path&)>& place);

  // Whether a job's folder there could have a pin.
  bool IsOnDiskOf(const fs::path& folder) const;

  // A tree's bytes are those of its copies, and not of its links.
  void List(std::vector<CacheItem>& items) const;
  // False if it is in use by now.
  bool Remove(const fs::path& path);

 private:
  // With the lock held, so that nobody pins it meanwhile. Returns where it is now.
  std::optional<fs::path> SetAsideUnlessPinned(const fs::path& path)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const fs::path folder_;
  absl::Mutex mutex_;
  absl::CondVar build_ended_;
  std::set<std::string> building_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster

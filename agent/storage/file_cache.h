#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "agent/supervisor/protocol.h"
#include "common/files/transfer.h"

namespace muster {

// Keeps the content that a node has downloaded. Thread-safe.
class FileCache {
 public:
  // What must be mounted read-only for a job, since it is or holds hard links into the cache.
  using Links = std::vector<supervisor::Confinement::Link>;

  static constexpr int64_t kDefaultCapacityBytes = 100 * kGiB;

  FileCache(const fs::path& state_folder, int64_t capacity_bytes)
      : folder_(state_folder / "files-v1"), capacity_bytes_(capacity_bytes) {}

  // Writes the tree's files under `folder`, and downloads only what the node lacks. The cache
  // stays the agent's, also where the thread impersonates another account. RESOURCE_EXHAUSTED,
  // before anything is downloaded, if the disk is too small.
  absl::Status Place(const Tree& tree, const fs::path& folder, const Transfer& transfer);

  // The same for files that a job should only read, which all lie at or under `top`. They are hard
  // links only where the job cannot write to one: under another account, or if `links` is given.
  absl::Status PlaceInput(const Tree& tree, const fs::path& folder, const fs::path& top,
                          const Transfer& transfer, Links* links);

  // Deletes what has not been used since this time, and the least recently used of what is past the
  // capacity. Content that a job has links to stays.
  void Trim(absl::Time unused_since) { Evict({.unused_since = unused_since}); }

  // Deletes content that no job uses, until the disk has room for this much and a margin besides.
  // It is cheap while there is room.
  void FreeSpace(int64_t bytes);
  // Deletes all content that no job uses.
  void Clear() { Evict({.unused_since = absl::InfiniteFuture()}); }

  // Roughly what the cache holds.
  int64_t size_bytes() const;
  // What is left on its disk.
  int64_t FreeBytes() const;

 private:
  using Sizes = std::map<std::string, int64_t>;  // By digest.

  enum class Use { kOwnCopy, kReadOnlyCopy, kLink };

  struct Eviction {
    absl::Time unused_since = absl::InfinitePast();
    int64_t cache_bytes = 0;  // About to be added to the cache.
    int64_t job_bytes = 0;    // About to be written beside it.
  };

  absl::Status PlaceEach(const Tree& tree, const fs::path& folder, const Transfer& transfer,
                         const std::function<Use(const v1::FileEntry&)>& use_of);
  absl::Status Fill(Sizes wanted, const Transfer& transfer);
  // Moves a batch that nobody is downloading out of `wanted`. It may wait a moment for one.
  Sizes TakeBatch(Sizes& wanted);
  absl::Status Download(const Sizes& batch, const Transfer& transfer);
  absl::Status Provide(const v1::FileEntry& entry, const fs::path& path, Use use);
  absl::Status Copy(const v1::FileEntry& entry, const fs::path& path, Use use);
  bool Link(const v1::FileEntry& entry, const fs::path& path);
  // RESOURCE_EXHAUSTED if the disk cannot take the content.
  absl::Status MakeRoom(const Sizes& wanted, const Transfer& transfer);
  void Evict(const Eviction& eviction);

  const fs::path folder_;
  const int64_t capacity_bytes_ = 0;

  mutable absl::Mutex mutex_;
  absl::CondVar batch_ended_;
  std::multiset<std::string> pinned_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> downloading_ ABSL_GUARDED_BY(mutex_);
  // An estimate, which spares most downloads a look at every file.
  int64_t size_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace muster

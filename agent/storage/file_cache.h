#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "agent/storage/blob_cache.h"
#include "agent/storage/tree_cache.h"
#include "agent/supervisor/protocol.h"
#include "common/files/transfer.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// Gives jobs their files from what the node has downloaded, and keeps that within its room. The
// cache stays the agent's, also where the thread impersonates another account. Thread-safe.
class FileCache {
 public:
  // What must be mounted read-only for a job, since it is shared with the cache.
  using Links = std::vector<supervisor::Confinement::Link>;

  static constexpr int64_t kDefaultCapacityBytes = 100 * kGiB;

  FileCache(const fs::path& state_folder, int64_t capacity_bytes)
      : blobs_(state_folder / "files-v1"),
        trees_(state_folder / "trees-v1"),
        capacity_bytes_(capacity_bytes) {}

  BlobCache& blobs() { return blobs_; }

  // From the cache if it is there, and else from the coordinator.
  absl::StatusOr<Tree> LoadTree(const std::string& digest, const Transfer& transfer);

  // Writes the tree's files under `folder`, with this time, and downloads only what the node lacks.
  // RESOURCE_EXHAUSTED, before anything is downloaded, if the disk is too small.
  absl::Status Place(const Tree& tree, const fs::path& folder, int64_t modified_nanos,
                     const Transfer& transfer);

  // The same for files that a job should only read, which all lie at or under `top`. They are hard
  // links only where the job cannot write to one: under another account, or if `links` is given.
  absl::Status PlaceInput(const Tree& tree, const fs::path& folder, const fs::path& top,
                          const Transfer& transfer, Links* links);

  // The same for an input with a tree, and returns the paths that it has made in the workdir. With
  // `may_mount` and `links`, a large folder is only a mount point there.
  absl::StatusOr<std::vector<std::string>> PlaceInput(const v1::Input& input,
                                                      const fs::path& workdir,
                                                      const Transfer& transfer, Links* links,
                                                      bool may_mount);

  // Downloads the tree's content for a job that may come. It deletes nothing, and so fails with
  // RESOURCE_EXHAUSTED unless there is room to spare.
  absl::Status Prefetch(const std::string& digest, const Transfer& transfer);
  absl::Status Prefetch(const v1::ArrivingFile& file, const Transfer& transfer);
  // For CachedTrees: the tree has just been placed.
  void NoteCached(const std::string& digest, const Tree& tree);
  // The sizes of the largest trees whose content is probably all here, by digest. It does no I/O.
  std::map<std::string, int64_t> CachedTrees() const;

  // Deletes what has not been used since this time, and the least recently used of what is past the
  // capacity. Content that a job has links to stays.
  void Trim(absl::Time unused_since) { Evict({.unused_since = unused_since}); }

  // Before this much is added to the cache. RESOURCE_EXHAUSTED if the disk cannot take it, unless
  // enough of it has come with the `wanted` files.
  absl::Status MakeRoom(int64_t bytes, const Transfer& transfer, BlobCache::Files wanted = {});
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
  using UseOf = std::function<BlobCache::Use(const v1::FileEntry&)>;

  struct Eviction {
    absl::Time unused_since = absl::InfinitePast();
    int64_t cache_bytes = 0;  // About to be added to the cache.
    int64_t job_bytes = 0;    // About to be written beside it.
  };
  struct Placed {
    int64_t copied_bytes = 0;
    bool has_links = false;
  };
  struct CachedTree {
    int64_t bytes = 0;
    absl::Time used;
  };

  absl::StatusOr<Placed> PlaceEach(const Tree& tree, const fs::path& folder, int64_t modified_nanos,
                                   const Transfer& transfer, const UseOf& use_of);
  absl::Status InSpareRoom(int64_t bytes, absl::FunctionRef<absl::Status()> add);
  // False unless the tree is cached as a folder.
  bool Mount(const v1::Input& input, const fs::path& workdir, Links& links);
  void NoteCached(const std::string& digest, int64_t bytes, absl::Time used);
  void Evict(const Eviction& eviction);

  BlobCache blobs_;
  TreeCache trees_;
  const int64_t capacity_bytes_ = 0;

  mutable absl::Mutex mutex_;
  // An estimate, which spares most downloads a look at every file.
  int64_t size_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, CachedTree> cached_trees_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster

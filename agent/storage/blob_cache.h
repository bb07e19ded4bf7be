#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/files/pack.h"
#include "common/files/partial_file.h"
#include "common/files/transfer.h"

namespace muster {

// Something that a cache could delete.
struct CacheItem {
  std::string path;
  absl::Time used;
  int64_t bytes = 0;
  bool is_idle = false;
  bool is_tree = false;
};

// The content that a node has, by digest. It stays the agent's, also where the thread impersonates
// another account. Thread-safe.
class BlobCache {
 public:
  using Files = std::span<const v1::FileEntry* const>;

  // For its lifetime, it keeps what is added to it from being deleted. Thread-safe.
  class Hold {
   public:
    explicit Hold(BlobCache& cache);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    // Before asking whether the cache has it.
    void Add(std::string_view digest);

   private:
    BlobCache& cache_;
    const absl::Time start_;
    std::vector<RawDigest> digests_;  // Guarded by the cache's mutex.
  };

  // For its lifetime, Fill waits for this content, which is on its way by other means.
  class Expectation {
   public:
    Expectation(BlobCache& cache, std::string digest);
    Expectation(const Expectation&) = delete;
    ~Expectation();

   private:
    BlobCache& cache_;
    const std::string digest_;
    bool is_first_ = false;  // Else it is being downloaded already.
  };

  explicit BlobCache(const fs::path& folder)
      : folder_(folder), packs_(folder / "packs", PackFolder::Durability::kCache) {}

  const fs::path& folder() const { return folder_; }

  // Whether it is known to be intact, without reading it.
  bool Has(const std::string& digest, int64_t size);
  // The same, but content that has not been read since the machine started is read now.
  bool HasAfterCheck(const std::string& digest, int64_t size);
  // Nothing unless it is here, intact and within the limit.
  std::optional<std::string> Read(const std::string& digest, int64_t limit);
  // What a download has brought of it so far.
  int64_t ArrivedBytes(const std::string& digest) const;

  // Downloads what the node lacks of these files, or waits for whoever is doing so.
  absl::Status Fill(Files files, const Transfer& transfer);

  // For content from elsewhere than the coordinator. Small blobs go in together, within
  // kPackLimits.
  absl::Status AddSmall(std::span<const SmallBlob> blobs);
  // Any other is appended to the file that Begin gives, which is then discarded, or is adopted for
  // its digest.
  absl::StatusOr<PartialFile> Begin(Hold& hold);
  absl::StatusOr<std::string> Adopt(PartialFile content, Hold& hold);

  enum class Use { kOwnCopy, kReadOnlyCopy, kLink };
  // Makes files with the cache's content, in folders that exist. For one thread.
  class Provider {
   public:
    // Own copies get the time `modified_nanos`.
    Provider(BlobCache& cache, fs::path root, int64_t modified_nanos, const Transfer& transfer)
        : cache_(cache),
          root_(std::move(root)),
          modified_nanos_(modified_nanos),
          transfer_(transfer),
          packed_(cache.packs_) {}

    // Packed content is copied, whatever its use. Returns whether the file is a hard link.
    absl::StatusOr<bool> Provide(const v1::FileEntry& entry, Use use);

   private:
    absl::StatusOr<bool> ProvideLoose(const v1::FileEntry& entry, Use use);
    absl::StatusOr<Fd> Create(const v1::FileEntry& entry);
    void Finish(const Fd& file, const v1::FileEntry& entry, Use use) const;
    bool Link(const v1::FileEntry& entry);

    BlobCache& cache_;
    const fs::path root_;
    const int64_t modified_nanos_;
    const Transfer& transfer_;
    PackFolder::Reader packed_;
    std::string parent_;  // Of the file at hand, as a path in the tree.
    Fd folder_;
    const char* name_ = nullptr;
    bool may_reflink_ = true;
  };

  // With `notes_use`, content that jobs have links to counts as used now.
  void List(bool notes_use, std::vector<CacheItem>& items);
  // False if it is in use by now.
  bool Remove(const fs::path& path);

 private:
  absl::Status DownloadLoose(Files files, const Transfer& transfer);
  absl::Status DownloadPacked(Files files, const Transfer& transfer);
  std::string PathOf(std::string_view digest) const;

  const fs::path folder_;
  PackFolder packs_;

  absl::Mutex mode_mutex_;  // All links to a file have one mode.
  absl::Mutex mutex_;
  absl::CondVar download_ended_;
  absl::flat_hash_map<RawDigest, int> pinned_ ABSL_GUARDED_BY(mutex_);
  std::multiset<absl::Time> holds_ ABSL_GUARDED_BY(mutex_);  // When each began.
  std::set<std::string_view> downloading_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster

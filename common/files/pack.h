// Small blobs, many to a file, since making a file costs far more than writing a kilobyte.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/files/batches.h"
#include "common/files/digest.h"
#include "common/os/files.h"
#include "common/text/units.h"

namespace muster {

inline constexpr int64_t kLargestSmallBlob = 32 * kKiB;
// Fewer are as quick with a file each.
inline constexpr size_t kFewestBlobsWorthPacking = 64;
inline constexpr BatchLimits kPackLimits = {.count = 2000, .bytes = 4 * kMiB};

struct SmallBlob {
  std::string digest;
  std::string content;
};

// A folder of packs, which only this object changes. It reads their indexes at its first use.
// Thread-safe. Every digest passed in must satisfy IsDigest.
class PackFolder {
 public:
  enum class Durability { kCache, kFlushed };

  struct Info {
    int64_t size = 0;
    absl::Time written;
    absl::Time touched_until;  // No blob of its pack has been touched since.
  };

  PackFolder(fs::path folder, Durability durability)
      : folder_(std::move(folder)), durability_(durability) {}

  const fs::path& folder() const { return folder_; }

  // Fails for as long as a pack cannot be read, whose blobs then seem to be missing.
  absl::Status Load();

  // Writes one pack, within kPackLimits, in place of any earlier copies. The blobs must match their
  // digests.
  absl::Status Add(std::span<const SmallBlob> blobs);
  std::optional<Info> Find(std::string_view digest);
  // Notes that it is in use. False unless it is here.
  bool Touch(std::string_view digest);
  // Erases the blobs' content, which takes no room on the disk.
  absl::Status Remove(std::span<const std::string> digests);
  // In the order in which they lie on the disk.
  std::vector<RawDigest> List();

  // For a cache, which drops whole files of the folder. A pack's mtime is its last use.
  bool RemovePack(const fs::path& path);

  // Keeps a pack open from one blob to the next. For one thread.
  class Reader {
   public:
    explicit Reader(PackFolder& packs) : packs_(packs) {}
    // NOT_FOUND if it is not here. DATA_LOSS if it is damaged, and from then on it is not here.
    absl::StatusOr<std::string> Read(std::string_view digest);
    // What was left of the last damaged blob.
    const std::string& damaged() const { return damaged_; }

   private:
    PackFolder& packs_;
    uint32_t pack_ = 0;
    fs::path path_;
    Fd file_;
    std::string damaged_;
  };

 private:
  struct Pack {
    fs::path path;
    absl::Time written;
    absl::Time touched;
  };
  struct Place {
    uint32_t pack = 0;
    uint32_t offset = 0;
    uint32_t size = 0;
  };

  // Reads the packs that it does not know yet.
  absl::Status Reload() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the packs that had one of its blobs.
  absl::StatusOr<std::set<uint32_t>> LoadPack(const fs::path& path)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null unless it is here.
  const Place* PlaceOf(std::string_view digest) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Strikes out every blob of the pack that the index no longer finds there.
  absl::Status Erase(uint32_t number) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const fs::path folder_;
  const Durability durability_;
  absl::Mutex mutex_;
  absl::Time loaded_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Status load_failure_ ABSL_GUARDED_BY(mutex_);
  uint32_t last_pack_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<uint32_t, Pack> packs_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, uint32_t> numbers_
      ABSL_GUARDED_BY(mutex_);  // By name; 0 for none.
  absl::flat_hash_map<RawDigest, Place> places_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster

// Which blobs a bucket has, so that no question about them costs a request. Only the leader adds or
// deletes blobs, so one listing and its own changes tell it all. Thread-safe.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/files/digest.h"
#include "coordinator/blobs/blob_place.h"
#include "coordinator/blobs/s3/bucket.h"

namespace muster {

inline constexpr std::string_view kBlobKeyPrefix = "blobs/";

inline std::string BlobKeyOf(std::string_view digest) {
  return std::string(kBlobKeyPrefix).append(digest);
}

class BlobIndex {
 public:
  // `bucket` must outlive this object.
  explicit BlobIndex(Bucket& bucket) : bucket_(bucket) {}

  // The first question about a part of the bucket waits for its listing.
  absl::StatusOr<std::optional<BlobInfo>> Find(const std::string& digest);
  void Add(const std::string& digest, int64_t size);
  void Remove(const std::string& digest);
  // It counts as missing until it is added, even if a listing has it.
  void Distrust(const std::string& digest);
  // The next question about it goes to the bucket.
  void Doubt(const std::string& digest);
  // Lists the bucket again.
  absl::Status List(absl::FunctionRef<absl::Status(const std::string& digest)> visit);

 private:
  static constexpr int64_t kDistrusted = -1;
  static constexpr int64_t kDoubted = -2;

  struct Entry {
    int64_t size = 0;  // Or one of these two.
    int64_t written_micros = 0;
  };
  // The blobs whose digests have one first digit.
  struct Shard {
    absl::Mutex listing;
    absl::Mutex mutex ABSL_ACQUIRED_AFTER(listing);
    bool is_listed ABSL_GUARDED_BY(mutex) = false;
    absl::flat_hash_map<RawDigest, Entry> entries ABSL_GUARDED_BY(mutex);
    // While it is being listed: what has changed since that began.
    std::optional<absl::flat_hash_map<RawDigest, std::optional<Entry>>> changes
        ABSL_GUARDED_BY(mutex);
  };

  static int ShardOf(const RawDigest& key) { return static_cast<unsigned char>(key[0]) / 16; }
  void Set(const std::string& digest, std::optional<Entry> entry);
  absl::Status Resolve(const std::string& digest);
  absl::Status ListShard(int number, bool even_if_listed);

  Bucket& bucket_;
  std::array<Shard, 16> shards_;
};

}  // namespace muster

// A place that keeps blobs, such as a folder or a bucket. Thread-safe. Every digest passed in must
// satisfy IsDigest.
//
// A place that is out of reach fails with UNAVAILABLE. It never passes its blobs off as missing.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/os/files.h"

namespace muster {

class SignedTransfers;

struct BlobInfo {
  int64_t size = 0;
  // It was last written or touched between these. A place that does not record touches gives the
  // time of writing, and no end.
  absl::Time touched_from;
  absl::Time touched_until = absl::InfiniteFuture();
};

// A blob from `start` on.
struct BlobRange {
  std::string digest;
  int64_t start = 0;
  bool is_checked_by_reader = false;  // Damage may then go unnoticed by the place.
};

// What an upload that was cut off has left.
struct PartialUpload {
  std::string name;  // The blob's digest if an upload may go on with it, and else no digest.
  absl::Time modified;
};

// Takes a blob's pieces in order. Each has up to kBlobChunkBytes, and the last may have none.
using PieceSink =
    absl::FunctionRef<absl::Status(const std::string& digest, std::string piece, bool is_last)>;

class BlobPlace {
 public:
  using Digests = std::span<const std::string>;
  using Found = std::vector<std::optional<BlobInfo>>;  // One for each digest.

  // Adds blobs, one after another. None is in the place before it is whole, checked and durable.
  // Its destructor keeps what has arrived, so that a retry need not send it. Not thread-safe.
  class Writer {
   public:
    virtual ~Writer() = default;

    // `offset` is 0, or at most PartialBytes. False if those bytes are gone by now.
    virtual absl::StatusOr<bool> Begin(const std::string& digest, int64_t offset) = 0;
    virtual absl::Status Append(std::string_view data) = 0;
    // For a blob that was begun under a made-up digest. Not every place can do this.
    virtual absl::Status Rename(const std::string& digest);
    // Reads what has been appended to this blob, also later. Invalid if the place cannot offer it.
    virtual Fd OpenToRead() const { return {}; }
    // DIGEST_MISMATCH, and the content is discarded, unless it matches. It replaces any other copy.
    virtual absl::Status End() = 0;
    // In place of End.
    virtual void Discard() = 0;
    // Returns once all that have ended are in the place.
    virtual absl::Status Flush() = 0;
  };

  virtual ~BlobPlace() = default;

  virtual absl::StatusOr<Found> Find(Digests digests) = 0;
  // The same, for blobs that somebody is about to refer to.
  virtual absl::StatusOr<Found> Touch(Digests digests) { return Find(digests); }
  // In order, up to the first failure. BLOB_NOT_FOUND for one that is missing. DATA_LOSS, at the
  // latest after its last piece, for one that is damaged, which then counts as missing.
  virtual absl::Status Read(std::span<const BlobRange> blobs, PieceSink sink) = 0;
  // The place must outlive it.
  virtual std::unique_ptr<Writer> NewWriter() = 0;
  // Visits each blob once, or fails. `visit` may call the place.
  virtual absl::Status List(absl::FunctionRef<absl::Status(const std::string& digest)> visit) = 0;
  // Find tells which of them are left.
  virtual absl::Status Remove(Digests digests) = 0;

  virtual int64_t PartialBytes(const std::string& digest) = 0;
  virtual std::vector<PartialUpload> ListPartialUploads() = 0;
  // False if a writer is at work on it.
  virtual bool RemovePartialUpload(const std::string& name) = 0;
  // The digests of the damaged blobs that Read has set aside.
  virtual std::vector<std::string> ListDamaged() = 0;
  virtual void RemoveDamaged(const std::string& digest) = 0;

  // Fails if it has been unmounted or replaced, so that its blobs only seem to be lost.
  virtual absl::Status CheckIsThere() = 0;
  // The latest sign of an upload, also of one that passes the coordinator by.
  virtual absl::Time LastWrite() = 0;
  // A folder on the disk that new blobs fill; empty if they fill none.
  virtual fs::path disk() const = 0;
  // Null unless others can reach it with signed requests.
  virtual SignedTransfers* signed_transfers() { return nullptr; }
};

absl::Status NoSuchBlob(std::string_view digest);
absl::Status DamagedBlob(std::string_view digest);

// One stored copy of a blob, as a place reads it.
struct StoredCopy {
  int64_t size = 0;
  // DATA_LOSS if the medium cannot give these bytes.
  absl::FunctionRef<absl::StatusOr<std::string>(int64_t offset, int64_t length)> read;
  absl::FunctionRef<void()> set_aside;
};

// Does for one blob what BlobPlace::Read promises.
absl::Status ReadAndCheck(const BlobRange& blob, const StoredCopy& copy, PieceSink sink);

}  // namespace muster

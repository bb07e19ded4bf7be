// Content by digest. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "common/files/digest.h"
#include "common/files/tree.h"
#include "coordinator/blobs/blob_claims.h"
#include "coordinator/blobs/blob_place.h"
#include "coordinator/blobs/s3/bucket_record.h"

namespace muster {

// All paths are absolute.
struct StorageOptions {
  std::vector<fs::path> shared_folders;
  fs::path blob_folder;    // Where new blobs go; empty for the store's own folder.
  std::string bucket_url;  // If it is given, all blobs go there.
};

// The digests of its files.
std::vector<std::string> ContentOf(const Tree& tree);

// Whoever is about to refer to a blob claims it, which shields it from the sweep. Every digest
// passed in must satisfy IsDigest.
class BlobStore {
 public:
  // Blobs in the folders of earlier starts stay where they are, and are still served, unless there
  // is a bucket to move them to. `mirror` must outlive the store.
  static absl::StatusOr<BlobStore> Open(const fs::path& folder, const StorageOptions& options = {},
                                        const BucketOptions& bucket = {},
                                        StateMirror& mirror = StateMirror::None());

  BlobPlace& place() const { return *place_; }
  BlobClaims& claims() const { return *claims_; }
  // Finds blobs that have just been claimed.
  absl::StatusOr<BlobPlace::Found> Touch(BlobPlace::Digests digests) const;
  // False also while the place is out of reach.
  bool IsKnownToLack(const std::string& digest) const;
  // Fails as BlobPlace::Read does, and with INVALID_REQUEST if it is not a well-formed FileTree.
  absl::StatusOr<Tree> LoadTree(const std::string& digest) const;
  // Claims the tree and all of its content, as for a client. BLOB_NOT_FOUND unless all is there.
  absl::Status ClaimTree(const std::string& digest) const;
  absl::Status ClaimTree(const std::string& digest, const Tree& tree) const;

  const v1::DescribeStorageResponse& shared_storage() const { return shared_storage_; }
  // The latest sign of an upload or a submit; the store's opening counts as one.
  absl::Time LastActivity() const;

 private:
  BlobStore() = default;

  std::unique_ptr<BlobPlace> place_;
  v1::DescribeStorageResponse shared_storage_;
  std::unique_ptr<BlobClaims> claims_;
  std::unique_ptr<std::atomic<int64_t>> last_touch_nanos_ =
      std::make_unique<std::atomic<int64_t>>(absl::GetCurrentTimeNanos());
};

// Blobs that arrive one after another. What has arrived is kept, so that a retry need not send it.
// After a failure it takes nothing more.
class BlobUpload {
 public:
  // `store` must outlive this object.
  explicit BlobUpload(const BlobStore& store) : place_(store.place()) {}
  ~BlobUpload();

  // Stands for the digest of a blob that comes without one, until that is given.
  const std::string& stand_in() const { return stand_in_; }
  const std::string& NameOf(const v1::BlobChunk& chunk) const;
  absl::Status Accept(const v1::BlobChunk& chunk);
  // As BlobPlace::Writer::OpenToRead.
  Fd OpenToRead() const { return writer_->OpenToRead(); }
  absl::Status Finish();

 private:
  absl::Status Begin(const v1::BlobChunk& chunk);

  BlobPlace& place_;
  const std::unique_ptr<BlobPlace::Writer> writer_ = place_.NewWriter();
  const std::string stand_in_ = RandomHex(sizeof(RawDigest));
  std::string digest_;  // Of the blob that is arriving; empty between two.
  bool was_resumed_ = false;
};

}  // namespace muster

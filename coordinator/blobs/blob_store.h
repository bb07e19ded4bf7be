// Content by digest, one file each. Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "common/files/blob_folder.h"
#include "common/files/digest.h"
#include "common/files/tree.h"
#include "common/os/files.h"
#include "coordinator/blobs/blob_claims.h"

namespace muster {

// All paths are absolute.
struct StorageOptions {
  std::vector<fs::path> shared_folders;
  fs::path blob_folder;  // Where new blobs go; empty for the store's own folder.
};

absl::Status NoSuchBlob(std::string_view digest);

// The digests of its files.
std::vector<std::string> ContentOf(const Tree& tree);

// Ends the name of a blob that has been set aside.
inline constexpr std::string_view kDamagedSuffix = ".damaged";

// Whoever is about to refer to a blob claims it, which shields it from the sweep. Every digest
// passed in must satisfy IsDigest.
class BlobStore {
 public:
  // Blobs in the folders of earlier starts stay where they are, and are still served.
  static absl::StatusOr<BlobStore> Open(const fs::path& folder, const StorageOptions& options = {});

  using PieceSink = std::function<absl::Status(std::string piece, bool is_last)>;

  BlobClaims& claims() const { return *claims_; }
  // Records in its mtime that the blob was asked for. False unless the store has it.
  bool Touch(std::string_view digest) const;
  // BLOB_NOT_FOUND unless the store has it.
  absl::StatusOr<fs::path> Find(std::string_view digest) const;
  // Hands out the blob from `start` on. DATA_LOSS, at the latest after the last piece, if it is
  // damaged. It is then set aside, so that it counts as missing and the next upload replaces it.
  absl::Status Read(const std::string& digest, int64_t start, const PieceSink& sink) const;
  // Fails as Read does, and with INVALID_REQUEST if the blob is not a well-formed FileTree.
  absl::StatusOr<Tree> LoadTree(const std::string& digest) const;
  // Also claims the tree and all of its content, as for a client.
  absl::StatusOr<Tree> ClaimTree(const std::string& digest) const;
  // What an upload that was cut off has left.
  int64_t PartialBytes(std::string_view digest) const;

  const v1::DescribeStorageResponse& shared_storage() const { return shared_storage_; }

  // For the sweep. New blobs go to the first.
  const std::vector<BlobFolder>& folders() const { return folders_; }
  // Fails if one has been unmounted, so that its blobs only seem to be lost.
  absl::Status CheckFoldersAreThere() const;
  // The latest sign of an upload or a submit; the store's opening counts as one.
  absl::Time LastActivity() const;

 private:
  BlobStore() = default;

  fs::path own_folder_;
  std::string id_;
  std::vector<BlobFolder> folders_;
  v1::DescribeStorageResponse shared_storage_;
  std::unique_ptr<BlobClaims> claims_;
  std::unique_ptr<std::atomic<int64_t>> last_touch_nanos_ =
      std::make_unique<std::atomic<int64_t>>(absl::GetCurrentTimeNanos());
};

// Blobs that arrive one after another. What has arrived is kept, so that a retry need not send it.
class BlobUpload {
 public:
  // `store` must outlive this object.
  explicit BlobUpload(const BlobStore& store) : store_(store), writer_(store.folders().front()) {}

  absl::Status Accept(const v1::BlobChunk& chunk);
  absl::Status Finish();

 private:
  absl::Status Begin(const v1::BlobChunk& chunk);

  const BlobStore& store_;
  BlobWriter writer_;
  std::string digest_;
  std::optional<PartialFile> arriving_;
};

}  // namespace muster

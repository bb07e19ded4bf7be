// Content by digest, one file each. Thread-safe.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/digest.h"
#include "common/files/tree.h"
#include "common/os/files.h"

namespace muster {

// Every digest passed in must satisfy IsDigest.
class BlobStore {
 public:
  // Clears away uploads that a crash cut off.
  static absl::StatusOr<BlobStore> Open(const fs::path& folder);

  bool Has(std::string_view digest) const;
  // BLOB_NOT_FOUND unless the store has it.
  absl::StatusOr<fs::path> Locate(std::string_view digest) const;
  // INVALID_REQUEST if the blob is not a well-formed FileTree.
  absl::StatusOr<Tree> LoadTree(const std::string& digest) const;

 private:
  friend class BlobUpload;
  explicit BlobStore(fs::path folder) : folder_(std::move(folder)) {}

  fs::path PathOf(std::string_view digest) const;
  fs::path incoming() const { return folder_ / "incoming"; }

  fs::path folder_;
};

// Blobs that arrive one after another. None is in the store before it is whole, checked against its
// digest and on the disk.
class BlobUpload {
 public:
  // `store` must outlive this object.
  explicit BlobUpload(const BlobStore& store) : store_(store) {}
  // Keeps the blobs that arrived whole, so that a retry need not send them again.
  ~BlobUpload();

  absl::Status Accept(const v1::BlobChunk& chunk);
  absl::Status Finish();

 private:
  struct Arrival {
    std::string digest;
    fs::path temporary;
    Fd file;
    Hasher hasher;
  };

  absl::Status Publish();

  const BlobStore& store_;
  std::optional<Arrival> partial_;
  std::vector<Arrival> whole_;
};

}  // namespace muster

// The multipart uploads of blobs that this coordinator has begun. Any other in its bucket is of a
// leader that is gone, and nobody can go on with it. Thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/files/digest.h"
#include "coordinator/blobs/blob_place.h"
#include "coordinator/blobs/s3/bucket.h"

namespace muster {

// A blob that the coordinator is writing, up to the end of a part.
struct PartlyWritten {
  Bucket::Upload upload;
  std::vector<std::string> etags;
  int64_t bytes = 0;
  Hasher hasher;
};

class OpenUploads {
 public:
  // `bucket` must outlive this object.
  explicit OpenUploads(Bucket& bucket) : bucket_(bucket) {}

  absl::StatusOr<Bucket::Upload> Begin(const std::string& digest);
  // Notes that it is in use. False if it has been completed or aborted.
  bool Use(const Bucket::Upload& upload);
  absl::Status Complete(const Bucket::Upload& upload, std::span<const std::string> etags);
  // What this fails to abort is swept later.
  void Abort(const Bucket::Upload& upload);

  // For a stream that was cut off, and for the one that goes on with it.
  void Suspend(const std::string& digest, PartlyWritten blob);
  std::optional<PartlyWritten> Resume(const std::string& digest);
  int64_t SuspendedBytes(const std::string& digest) const;

  // As in BlobPlace.
  std::vector<PartialUpload> List();
  bool Remove(const std::string& name);
  absl::Time LastUse() const;

 private:
  Bucket& bucket_;
  // Shared while an upload is in the bucket and not yet in `uses_`.
  absl::Mutex beginning_;
  mutable absl::Mutex mutex_;
  std::map<Bucket::Upload, absl::Time> uses_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, PartlyWritten> suspended_ ABSL_GUARDED_BY(mutex_);  // By digest.
  absl::Time last_use_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace muster

// Ties a cluster to its bucket, and moves its blobs there from its folders.
#pragma once

#include "coordinator/blobs/blob_place.h"
#include "coordinator/blobs/s3/bucket.h"

namespace muster {

// In the blobs' own folder.
inline constexpr char kBucketRecordName[] = "bucket";

struct BucketOptions {
  std::shared_ptr<Bucket> bucket;  // Null if the blobs are in folders.
  std::string new_id;              // For a cluster that has none yet; empty for a random one.
  bool takes_over = false;         // Even if the bucket is another cluster's.
};

// Fails, and says what to do, if the record in `own_folder` says that the blobs are in a bucket.
absl::Status CheckHasNoBucket(const fs::path& own_folder);
absl::Status CheckNamesNoBucket(std::string_view record);

// Refuses a bucket that holds anything but this cluster's files. Every blob in `earlier` is copied
// and checked before any is removed there, and a move that was cut off goes on where it was.
absl::StatusOr<std::unique_ptr<BlobPlace>> MoveIntoBucket(const BucketOptions& options,
                                                          const fs::path& own_folder,
                                                          BlobPlace& earlier);

}  // namespace muster

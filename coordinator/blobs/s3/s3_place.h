// Keeps blobs in an S3 bucket, one object each.
#pragma once

#include "coordinator/blobs/blob_place.h"
#include "coordinator/blobs/s3/bucket.h"

namespace muster {

// Says which cluster uses a bucket.
inline constexpr char kOwnerKey[] = "owner";

// Empty if the bucket has none.
absl::StatusOr<std::string> OwnerOf(Bucket& bucket);

// For a bucket whose owner is `id`.
absl::StatusOr<std::unique_ptr<BlobPlace>> OpenS3Place(std::shared_ptr<Bucket> bucket,
                                                       std::string id);

}  // namespace muster

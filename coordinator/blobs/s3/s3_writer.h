// Writes the blobs that are streamed to the coordinator into its bucket, with no copy on its disk.
#pragma once

#include "coordinator/blobs/s3/blob_index.h"
#include "coordinator/blobs/s3/open_uploads.h"

namespace muster {

inline constexpr int64_t kS3PartBytes = int64_t{8} << 20;

// The references must outlive it.
std::unique_ptr<BlobPlace::Writer> MakeS3Writer(Bucket& bucket, BlobIndex& index,
                                                OpenUploads& uploads);

}  // namespace muster

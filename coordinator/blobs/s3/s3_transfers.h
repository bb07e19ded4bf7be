// Signs requests for a bucket's blobs.
//
// S3 can check a SHA-256 only of an object that is written in one PUT. So a trusted sender writes
// parts side by side, each tied to its MD5, and never over a blob that is there. Anybody else
// writes the whole blob, tied to its digest and marked as this sender's. The mark then proves that
// the sender has the content.
#pragma once

#include "coordinator/blobs/s3/blob_index.h"
#include "coordinator/blobs/s3/open_uploads.h"
#include "coordinator/blobs/s3/store_checks.h"
#include "coordinator/blobs/signed_transfers.h"

namespace muster {

// The references must outlive it.
std::unique_ptr<SignedTransfers> MakeS3Transfers(Bucket& bucket, StoreChecks checks,
                                                 BlobIndex& index, OpenUploads& uploads);

}  // namespace muster

#pragma once

#include "coordinator/services/blobs/upload_relay.h"
#include "coordinator/services/blobs/uploader.h"

namespace muster {

// Serves one call of UploadBlobs.
absl::Status ReceiveBlobs(const Uploader& uploader, UploadRelay& relay,
                          grpc::ServerReader<v1::UploadBlobsRequest>& reader);

}  // namespace muster

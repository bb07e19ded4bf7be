// What a job has left behind, as one folder.
#pragma once

#include "coordinator/core/records.h"
#include "coordinator/store/blob_store.h"

namespace muster {

// Its outputs and its checkpoint folder. `attempt` is as in ListJobFilesRequest.
absl::StatusOr<Tree> FilesOf(const JobRecord& job, int attempt, const BlobStore& blobs);

}  // namespace muster

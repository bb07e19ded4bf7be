// What a job has left behind, as one folder.
#pragma once

#include "coordinator/blobs/blob_store.h"
#include "coordinator/core/records.h"

namespace muster {

// As in ListJobFilesRequest.
struct FileChoice {
  int attempt = 0;
  bool all = false;
};

// A snapshot of its folder, laid out for the user.
absl::StatusOr<Tree> FilesOf(const JobRecord& job, FileChoice choice, const BlobStore& blobs);

}  // namespace muster

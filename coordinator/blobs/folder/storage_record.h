// Which folders hold a cluster's blobs, and which ones its machines share.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/blob_folder.h"
#include "muster/v1/files.pb.h"

namespace muster {

struct BlobFolders {
  // `own` is in the state folder. New blobs go to `chosen`, or if that is empty to `own`. Blobs in
  // the folders of earlier starts stay where they are. The other paths are absolute.
  static absl::StatusOr<BlobFolders> Open(const fs::path& own, const fs::path& chosen,
                                          const std::vector<fs::path>& shared);

  // Fails if one has been unmounted.
  absl::Status CheckAreThere() const;
  // Once they are empty: later starts need no folder but `own`.
  absl::Status ForgetOthers() const;

  fs::path own;
  std::string id;
  std::vector<BlobFolder> all;  // New blobs go to the first.
  v1::DescribeStorageResponse shared_storage;
};

}  // namespace muster

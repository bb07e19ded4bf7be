// Which stored files a job needs.
#pragma once

#include <set>
#include <string>

#include "coordinator/blobs/blob_store.h"
#include "coordinator/core/records.h"

namespace muster {

// A tree's listing, and some or all of its content.
struct HeldTree {
  std::string digest;
  std::string location = ".";  // The content under this path.

  auto operator<=>(const HeldTree&) const = default;
};

// Its workdir and inputs, and its snapshots, checkpoints and outputs.
std::set<HeldTree> TreesOf(const JobRecord& job);

// The regular files that are held.
absl::StatusOr<Tree> LoadHeldFiles(const HeldTree& held, const BlobStore& blobs);
// Whether that failed because the listing is lost or damaged. Another failure may pass.
bool IsLostTree(const absl::Status& status);

}  // namespace muster

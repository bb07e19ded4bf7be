#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "coordinator/retention/job_changes.h"

namespace muster {

// The blobs that jobs hold. An update reads only the listings that are new. Not thread-safe.
class HeldBlobs {
 public:
  // `blobs` must outlive this object.
  explicit HeldBlobs(const BlobStore& blobs) : blobs_(blobs) {}

  // After a failure, nothing may be deleted until the job has been updated again.
  absl::Status Update(const std::string& job_id, const JobTrees& trees);
  // Forgets what lasts, and every job but these. Each job must then be updated again.
  void StartOver(const std::set<std::string>& unfinished_job_ids);

  bool Contains(BlobKey key) const { return lasting_.contains(key) || counts_.contains(key); }
  // Whether an unfinished job holds this tree, and its listing could not be read.
  bool IsLost(const std::string& tree) const;
  // The digests that unfinished jobs have let go of since the last call.
  std::vector<std::string> TakeReleased() { return std::exchange(released_, {}); }

 private:
  struct Content {
    int job_count = 0;
    std::vector<std::string> digests;  // With the listing's own.
    bool is_lost = false;
  };

  absl::StatusOr<Content> Load(const HeldTree& tree) const;
  void Release(const HeldTree& tree);

  const BlobStore& blobs_;
  std::set<HeldTree> lasting_trees_;
  absl::flat_hash_set<BlobKey> lasting_;
  std::map<std::string, std::set<HeldTree>> changing_;  // By job id.
  std::map<HeldTree, Content> contents_;                // Of those.
  absl::flat_hash_map<BlobKey, int> counts_;            // How often each is in `contents_`.
  std::vector<std::string> released_;
};

}  // namespace muster

#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/blobs/held_trees.h"

namespace muster {

// The blobs that jobs hold, and the room that they take for each owner. A change reads only the
// listings that come or go. Not thread-safe.
class HeldBlobs {
 public:
  // Both are at most what the job's files take, and the greater is usually near it.
  struct JobBytes {
    int64_t largest_tree = 0;
    int64_t added = 0;  // What its trees brought that its owner did not hold yet.
  };

  // `blobs` must outlive this object.
  explicit HeldBlobs(const BlobStore& blobs) : blobs_(blobs) {}

  // After a failure, nothing may be deleted until the job has been updated again. A job keeps its
  // first owner.
  absl::StatusOr<JobBytes> Update(const std::string& job_id, const std::string& owner,
                                  const std::set<HeldTree>& trees);
  void Remove(const std::string& job_id);
  // Tries the listings that were lost, since an upload may have brought them back.
  absl::Status Heal();
  void Clear();

  bool HasJob(const std::string& job_id) const { return jobs_.contains(job_id); }
  bool Contains(BlobKey key) const { return owner_counts_.contains(key); }
  // Whether a job holds this tree, and its listing could not be read.
  bool IsLost(const std::string& tree) const;
  // False once a listing could not be read as it was let go, so that its blobs are still held.
  bool IsExact() const { return is_exact_; }
  // A blob counts once for each owner who holds it.
  std::map<std::string, int64_t> BytesByOwner() const;
  int64_t bytes() const { return bytes_; }
  // The digests that jobs have let go of since the last call.
  std::vector<std::string> TakeReleased() { return std::exchange(released_, {}); }

 private:
  struct Content {
    int job_count = 0;
    int64_t bytes = 0;
    int64_t added_bytes = 0;
  };
  using Contents = std::map<HeldTree, Content>;
  struct Blob {
    uint32_t tree_count = 0;
    uint32_t blocks = 0;
  };
  struct Owner {
    Contents trees;
    absl::flat_hash_map<BlobKey, Blob> blobs;
    int64_t bytes = 0;
  };
  struct Job {
    Owner* owner = nullptr;
    std::vector<Contents::iterator> trees;
  };

  // Holds the tree's files, or else notes that it is lost.
  absl::Status HoldFiles(Owner& owner, const HeldTree& tree, Content& content);
  // Holds all of them, or none.
  absl::Status Hold(Owner& owner, const std::vector<std::string>& digests, Content& content);
  void Release(Owner& owner, Contents::iterator tree);
  void Release(Owner& owner, const std::string& digest);

  const BlobStore& blobs_;
  std::map<std::string, Owner> owners_;
  absl::flat_hash_map<std::string, Job> jobs_;
  absl::flat_hash_map<BlobKey, int> owner_counts_;
  std::set<std::pair<HeldTree, Owner*>> lost_;
  std::vector<std::string> released_;
  int64_t bytes_ = 0;
  bool is_exact_ = true;
};

}  // namespace muster

// The files that a job gets from those in its `after`, and those that it exports. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/blobs/blob_store.h"
#include "coordinator/engine/engine.h"
#include "coordinator/engine/recently_used.h"

namespace muster {

class AfterFiles {
 public:
  struct Listing {
    std::string folder;  // As in GetSuppliesResponse.after_trees.
    std::string digest;
    std::string bytes;
  };
  struct Files {
    std::vector<Listing> listings;
    std::vector<std::string> digests;  // Of the listings and all that they list, in order.
  };

  // Both must outlive this object.
  AfterFiles(Engine& engine, const BlobStore& blobs) : engine_(engine), blobs_(blobs) {}

  // The jobs of a sweep share one answer.
  absl::StatusOr<std::shared_ptr<const Files>> Of(const JobRecord& job);
  // One listing, of what `muster fetch` would bring of a job whose export has begun.
  absl::StatusOr<std::shared_ptr<const Files>> ResultsOf(std::string_view job_id);
  // For when an ended job's files have changed, as by a late delivery or a restore.
  void Forget();

 private:
  absl::StatusOr<Files> Gather(const v1::JobSpec& spec) const;
  absl::StatusOr<std::shared_ptr<const Files>> Remembered(
      const std::string& key, absl::FunctionRef<absl::StatusOr<Files>()> gather);

  Engine& engine_;
  const BlobStore& blobs_;
  RecentlyUsed<Files> known_;
  absl::Mutex mutex_;
  int64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace muster

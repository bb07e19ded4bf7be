#pragma once

#include <set>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/notification.h"
#include "coordinator/engine.h"
#include "coordinator/store/blob_store.h"

namespace muster {

// Deletes, on a thread of its own, the logs of jobs that ended longer ago than the retention, and
// the blobs that no other job holds.
class Collector {
 public:
  // `engine` and `blobs` must outlive this object.
  Collector(Engine& engine, const BlobStore& blobs, fs::path log_folder, absl::Duration retention);
  ~Collector();

 private:
  // The start of a digest. Two that are equal by chance only keep a blob for longer.
  using BlobKey = uint64_t;

  // The jobs whose files unfinished ones need, as of a place in the order of submission.
  struct Pins {
    std::set<std::string> job_ids;
    int64_t sequence = 0;
  };

  void Run();
  // Newest first, with the engine's lock held only to read a few at a time.
  absl::Status ForEachJob(JobFilter filter,
                          const std::function<absl::Status(const JobRecord&)>& visit);

  absl::Status CollectJobs();
  absl::Status Collect(std::vector<JobRecord> jobs, Pins& pins);
  absl::Status AddContent(const std::string& tree, absl::flat_hash_set<BlobKey>& keys) const;

  absl::Status SweepBlobs();
  void SweepPartialUploads(const BlobFolder& folder) const;

  Engine& engine_;
  const BlobStore& blobs_;
  const fs::path log_folder_;
  const absl::Duration retention_;
  const absl::Time started_ = absl::Now();
  // Under a retention shorter than a claim: what collected jobs held, and when they ended.
  absl::flat_hash_map<BlobKey, absl::Time> released_;
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace muster

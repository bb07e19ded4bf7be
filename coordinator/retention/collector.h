#pragma once

#include <set>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/notification.h"
#include "coordinator/engine.h"
#include "coordinator/retention/held_blobs.h"
#include "coordinator/retention/history.h"
#include "coordinator/retention/job_changes.h"
#include "coordinator/store/blob_store.h"

namespace muster {

// Deletes, on a thread of its own, the logs of jobs that ended longer ago than the retention, and
// the blobs that no job holds, whatever the retention. It also has old records deleted.
class Collector {
 public:
  // `changes` observes the engine. What is passed by reference must outlive this object.
  Collector(Engine& engine, JobChanges& changes, Credentials& credentials, const BlobStore& blobs,
            fs::path log_folder, const Lifetimes& lifetimes);
  ~Collector();

  // Nothing is deleted from the end of its constructor to its destructor.
  class Pause {
   public:
    explicit Pause(Collector& collector);
    Pause(const Pause&) = delete;
    ~Pause();

   private:
    Collector& collector_;
  };

 private:
  // The jobs whose files unfinished ones need, as of a place in the order of submission.
  struct Pins {
    std::set<std::string> job_ids;
    int64_t sequence = 0;
  };

  void Run();
  absl::Status RunRound(bool is_short);
  // Calls `remove`, unless another coordinator may lead or this round has met a pause.
  void Delete(const std::function<void()>& remove);
  bool WasPaused();
  // Records go by the store's clock, and claims by this machine's.
  absl::Time ByOwnClock(const google::protobuf::Timestamp& time) const;
  // These hold the engine's lock only to read a few at a time.
  using JobVisitor = std::function<absl::Status(const JobRecord&)>;
  absl::Status ForEachUnfinishedJob(const JobVisitor& visit);
  // Those that ended before `end` and have their files, as far as the index of ends knows.
  absl::Status ForEachEndedJob(absl::Time end, const JobVisitor& visit);
  absl::Status VisitPage(const std::vector<JobRecord>& page, const JobVisitor& visit);

  absl::Status CollectJobs();
  absl::Status Collect(std::vector<JobRecord> jobs, Pins& pins);
  absl::Status DeleteLeftoverLogs();

  absl::Status ReadAllJobs();
  absl::Status ListUnheldBlobs();
  // Takes in what has been committed, and ends the claims of uploads that are over.
  absl::Status CatchUp();
  // No upload that the node's attempts have under way began earlier.
  absl::Time UploadStartOn(const std::string& node, const Cluster& cluster) const;
  void DeleteUnheldBlobs(bool is_short, bool is_full);
  void SweepPartialUploads(const BlobFolder& folder, bool is_full);

  Engine& engine_;
  JobChanges& changes_;
  Credentials& credentials_;
  const BlobStore& blobs_;
  const fs::path log_folder_;
  const absl::Duration retention_;
  const absl::Duration history_;

  HeldBlobs held_;
  JobChanges::Batch backlog_;
  // By digest: blobs that may be of no use any more, and when to look at each.
  absl::flat_hash_map<std::string, absl::Time> unheld_;
  absl::Time oldest_upload_ = absl::InfinitePast();  // Of those that nodes have under way.
  absl::Time next_reading_ = absl::InfinitePast();
  absl::Time next_listing_ = absl::InfinitePast();  // While the disk is full.
  struct {
    int64_t count = 0;
    int64_t bytes = 0;
    absl::Time logged;
  } deleted_;  // Since the last line in the log.
  // Under a retention shorter than a claim: what collected jobs held, and when they ended.
  absl::flat_hash_map<BlobKey, absl::Time> released_;

  absl::Mutex mutex_;
  int pauses_ ABSL_GUARDED_BY(mutex_) = 0;
  // What the round has seen may be void, since a restore brings jobs back.
  bool round_was_paused_ ABSL_GUARDED_BY(mutex_) = false;

  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace muster

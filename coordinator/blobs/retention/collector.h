#pragma once

#include <map>
#include <string>
#include <thread>

#include "coordinator/blobs/retention/blob_sweeper.h"
#include "coordinator/blobs/retention/expiry.h"
#include "coordinator/store/log_store.h"
#include "coordinator/store/state_folder.h"

namespace muster {

// The garbage collector. On a thread of its own, it follows which blobs each job holds, counts what
// each user keeps, deletes the logs of collected jobs, and runs Expiry and BlobSweeper in rounds.
//
// A round looks only at what jobs and claims have let go of since the one before. The jobs that
// still have files are read only at the start and after a pause, and the blobs are listed daily.
class Collector {
 public:
  // These must outlive the collector.
  struct Surroundings {
    Engine& engine;
    JobChanges& changes;  // It observes the engine.
    Credentials& credentials;
    const BlobStore& blobs;
    DiskShares& shares;
    const LogStore& logs;
    StateMirror& mirror;
  };

  Collector(const Surroundings& surroundings, const StateFolder& folder,
            const Lifetimes& lifetimes);
  ~Collector();

  // For a Pause.
  DeletionGuard& guard() { return guard_; }

 private:
  void Run();
  absl::Status RunRound(bool is_short);
  absl::Status ReadAllJobs();
  absl::Status DeleteLeftoverLogs();
  // Takes in what has been committed, and ends the claims of uploads that are over. Returns the
  // bytes that collected jobs have let go.
  absl::StatusOr<int64_t> CatchUp();
  // Returns the bytes that the job has let go.
  absl::StatusOr<int64_t> TakeJob(const std::string& id, const JobTrees& job);
  void LetGo(const std::string& id, const JobTrees& job);
  // No upload that the node's attempts have under way began earlier.
  absl::Time UploadStartOn(const LiveNode& node) const;
  // Records go by the store's clock, and claims by this machine's.
  absl::Time ByOwnClock(absl::Time time) const { return time + (absl::Now() - engine_.Now()); }

  Engine& engine_;
  JobChanges& changes_;
  Credentials& credentials_;
  const BlobStore& blobs_;
  DiskUsage& usage_;
  const LogStore& logs_;
  const Lifetimes lifetimes_;
  DeletionGuard guard_{engine_};
  HeldBlobs held_{blobs_};
  BlobSweeper sweeper_{blobs_, held_, usage_, guard_, lifetimes_.Least()};
  Expiry expiry_;

  bool needs_reading_ = true;
  JobChanges::Batch backlog_;
  std::map<std::string, int64_t> first_jobs_;  // By user, as in Credential.
  // By job id, for as long as the claims last that came with them.
  std::map<std::string, absl::Time> deliveries_;
  // By owner: when the files of the jobs that have been collected were last put to use.
  std::map<std::string, absl::Time> last_uses_;
  absl::Time oldest_upload_ = absl::InfinitePast();  // Of those that nodes have under way.
  absl::Time next_ageing_ = absl::InfinitePast();
  absl::Time next_listing_ = absl::InfinitePast();
  absl::Time next_listing_if_full_ = absl::InfinitePast();
  absl::Time next_search_for_room_ = absl::InfinitePast();
  absl::Time hurries_until_ = absl::InfinitePast();

  std::thread thread_;
};

}  // namespace muster

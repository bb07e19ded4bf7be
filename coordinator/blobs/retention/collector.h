#pragma once

#include <set>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/notification.h"
#include "coordinator/blobs/blob_store.h"
#include "coordinator/blobs/retention/disk_shares.h"
#include "coordinator/blobs/retention/held_blobs.h"
#include "coordinator/blobs/retention/history.h"
#include "coordinator/blobs/retention/job_changes.h"
#include "coordinator/blobs/retention/retention_clock.h"
#include "coordinator/engine/engine.h"
#include "coordinator/store/state_folder.h"

namespace muster {

// Deletes, on a thread of its own, the logs of jobs that are too old or whose owners ask for it,
// and the blobs that no job holds. It also has old records deleted, and counts what each user
// keeps.
class Collector {
 public:
  // These must outlive the collector.
  struct Surroundings {
    Engine& engine;
    JobChanges& changes;  // It observes the engine.
    Credentials& credentials;
    const BlobStore& blobs;
    DiskShares& shares;
  };

  Collector(const Surroundings& surroundings, const StateFolder& folder,
            const Lifetimes& lifetimes);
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

  // Which ended jobs lose their files, oldest first.
  struct Selection {
    absl::Time ended_before;
    std::string_view reason;       // For the log.
    int64_t bytes = INT64_MAX;     // It stops once it has freed these.
    std::set<std::string> owners;  // Empty is any.
  };
  // Of a blob that clients' earlier claims no longer keep.
  struct Release {
    absl::Time claims_since;
    std::string requester;  // The user who has given it up; empty if it went for its age.
  };

  // collector.cc
  void Run();
  absl::Status RunRound(bool is_short);
  // Calls `remove`, unless another coordinator may lead or this round has met a pause.
  void Delete(const std::function<void()>& remove);
  bool WasPaused();
  bool GoesOn() { return !stopping_.HasBeenNotified() && !WasPaused(); }
  // Records go by the store's clock, and claims by this machine's.
  absl::Time ByOwnClock(absl::Time time) const;
  absl::Status ListUnheldBlobs();
  // Takes in what has been committed, and ends the claims of uploads that are over.
  absl::Status CatchUp();
  // No upload that the node's attempts have under way began earlier.
  absl::Time UploadStartOn(const LiveNode& node) const;
  void NoteUnheld(const std::string& digest);
  void NoteReleased(const std::string& digest, const Release& release);
  void DeleteUnheldBlobs(bool is_short, bool is_full);
  void DeletePartialUpload(const fs::path& partial);
  void SweepPartialUploads(const BlobFolder& folder, bool is_full);

  // collector_jobs.cc
  // These hold the engine's lock only to read a few at a time.
  using JobVisitor = std::function<absl::Status(const JobRecord&)>;
  absl::Status ForEachUnfinishedJob(const JobVisitor& visit);
  // Those that ended before `end` and have their files, as far as the index of ends knows.
  absl::Status ForEachEndedJob(absl::Time end, const JobVisitor& visit);
  absl::Status VisitPage(const std::vector<JobRecord>& page, const JobVisitor& visit);
  absl::Status ReadAllJobs();
  absl::Status TakeJob(const std::string& id, const JobTrees& job);
  void LetGo(const std::string& id, const JobTrees& job);
  absl::Status DeleteWhatIsOld();
  absl::Status MakeRoom(bool is_full);
  absl::Status CollectJobs(const Selection& selection);
  absl::Status Collect(std::vector<JobRecord> jobs, std::string_view reason, Pins& pins);
  absl::Status DeleteLeftoverLogs();

  Engine& engine_;
  JobChanges& changes_;
  Credentials& credentials_;
  const BlobStore& blobs_;
  DiskShares& shares_;
  DiskUsage& usage_;
  const fs::path log_folder_;
  const Lifetimes lifetimes_;
  RetentionClock clock_;

  HeldBlobs held_;
  bool needs_reading_ = true;
  JobChanges::Batch backlog_;
  std::map<std::string, int64_t> first_jobs_;  // By user, as in Credential.
  // By digest: blobs that may be of no use any more, and when to look at each.
  absl::flat_hash_map<std::string, absl::Time> unheld_;
  absl::flat_hash_map<BlobKey, Release> released_;  // Some of those.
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
  int64_t collected_bytes_ = 0;
  struct {
    int64_t count = 0;
    int64_t bytes = 0;
    absl::Time logged;
  } deleted_;  // Since the last line in the log.

  absl::Mutex mutex_;
  int pauses_ ABSL_GUARDED_BY(mutex_) = 0;
  // What the round has seen may be void, since a restore brings jobs back.
  bool round_was_paused_ ABSL_GUARDED_BY(mutex_) = false;

  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace muster

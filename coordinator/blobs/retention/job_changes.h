#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "coordinator/blobs/held_trees.h"
#include "coordinator/engine/engine_observer.h"

namespace muster {

// What the collector needs of a job's record.
struct JobTrees {
  static JobTrees Of(const JobRecord& job);

  std::string owner;
  int64_t sequence = 0;
  std::string name;
  std::string sweep_id;
  std::set<HeldTree> trees;                      // Of a collected job, those that it held.
  absl::Time end_time = absl::InfiniteFuture();  // By the store's clock.
  bool is_collected = false;
  bool is_on_request = false;  // It was not collected for its age.
  bool was_delivered = false;  // A node has just handed in files, after the job's end.
};

// Notes what each commit means for stored files, so that the collector need not read every job.
// Thread-safe.
class JobChanges final : public EngineObserver {
 public:
  struct Batch {
    std::map<std::string, JobTrees> jobs;                   // The latest, by id.
    std::map<std::string, std::set<std::string>> reported;  // Trees, by the node that made them.
    bool wants_recount = false;
  };

  // `next` hears everything too, and must outlive this object.
  explicit JobChanges(EngineObserver& next) : next_(next) {}

  // The engine tells of no change to an ended job. Call these from the commit's `look`.
  void NoteDelivered(const JobRecord& job);
  void NoteCollected(const JobRecord& job, bool is_on_request);
  // Has all jobs read again, as when some may count for another user than before.
  void AskForRecount();

  // Adds what has been committed since the last call.
  void MoveInto(Batch& batch);
  // Whether a user has asked for a deletion since the last call.
  bool TakeUrgency() { return is_urgent_.exchange(false); }

  void Committed(const Cluster& cluster, const Effects& effects, absl::Time now,
                 absl::Duration took) override;
  void SetStalled(bool is_stalled) override { next_.SetStalled(is_stalled); }

 private:
  EngineObserver& next_;
  std::atomic<bool> is_urgent_ = false;
  absl::Mutex mutex_;
  Batch batch_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster

#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "coordinator/engine_observer.h"
#include "coordinator/store/held_trees.h"

namespace muster {

// What one job holds.
struct JobTrees {
  static JobTrees Of(const JobRecord& job);

  std::set<HeldTree> lasting;   // Until the job is collected.
  std::set<HeldTree> changing;  // Until a later record of the job lacks them.
};

// Notes what each commit means for stored files, so that the collector need not read every job.
// Thread-safe.
class JobChanges final : public EngineObserver {
 public:
  struct Batch {
    std::map<std::string, JobTrees> jobs;                   // The latest, by id.
    std::map<std::string, std::set<std::string>> reported;  // Trees, by the node that made them.
  };

  // `next` hears everything too, and must outlive this object.
  explicit JobChanges(EngineObserver& next) : next_(next) {}

  // Adds what has been committed since the last call.
  void MoveInto(Batch& batch);

  void Committed(const Cluster& cluster, const Effects& effects, absl::Time now,
                 absl::Duration took) override;
  void SetStalled(bool is_stalled) override { next_.SetStalled(is_stalled); }

 private:
  EngineObserver& next_;
  absl::Mutex mutex_;
  Batch batch_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster

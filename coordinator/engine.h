// Runs the cluster's state machine against the store and the clock. One thread takes the changes
// that have queued up, commits them together, and only then lets anyone hear of them. Thread-safe.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/core/cluster.h"
#include "coordinator/job_signals.h"
#include "coordinator/store/store.h"

namespace muster {

// The sending end of an agent's stream. Neither call may block.
class AgentLink {
 public:
  virtual ~AgentLink() = default;
  virtual void Send(v1::SyncResponse message) = 0;
  virtual void Close(const absl::Status& why) = 0;
};

struct EngineState {
  Cluster cluster;
  Store store;
  absl::flat_hash_map<SessionId, std::shared_ptr<AgentLink>> links;

  // By id or name, with the latest progress. JOB_NOT_FOUND if there is none.
  absl::StatusOr<JobRecord> FindJob(std::string_view id_or_name);
  // That job, or else the jobs of that sweep, oldest first.
  absl::StatusOr<std::vector<JobRecord>> FindJobs(std::string_view id_or_name);
};

class Engine {
 public:
  using Change = std::function<absl::Status(EngineState&, absl::Time now)>;

  // `signals` must outlive the engine.
  Engine(const ClusterOptions& options, Store store, StoredState stored, JobSignals& signals);
  // Finishes the queued changes.
  ~Engine();

  // Queues a change. `done` gets its status after the commit, on the engine's thread.
  void Post(Change change, std::function<void(const absl::Status&)> done = nullptr);
  // Posts a change and waits for the commit.
  absl::Status Write(Change change);

  // Calls `read` with committed state, which it must leave as it is.
  template <typename Reader>
  auto Read(const Reader& read) {
    const absl::MutexLock lock(state_mutex_);
    return read(state_);
  }

 private:
  struct Task {
    Change change;
    std::function<void(const absl::Status&)> done;
    absl::Status status;
  };

  void Loop();
  void RunBatch(std::vector<Task>& tasks);
  // The wall clock as of the start, moved on by a clock that never jumps.
  absl::Time Now() const;

  const absl::Time started_ = absl::Now();
  const std::chrono::steady_clock::time_point started_steady_ = std::chrono::steady_clock::now();
  JobSignals& signals_;
  absl::Time next_tick_ = started_;

  absl::Mutex state_mutex_;
  EngineState state_ ABSL_GUARDED_BY(state_mutex_);

  absl::Mutex queue_mutex_;
  std::vector<Task> queue_ ABSL_GUARDED_BY(queue_mutex_);
  bool stopping_ ABSL_GUARDED_BY(queue_mutex_) = false;

  std::thread thread_;
};

}  // namespace muster

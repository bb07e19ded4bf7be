// Runs the cluster's state machine against the store and the clock. One thread takes the changes
// that have queued up, commits them together, and only then lets anyone hear of them. Thread-safe.
//
// A commit that fails is undone in memory too, by loading the state again. The engine then stalls:
// it answers reads, refuses changes and judges no node, until the store takes a write again.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <type_traits>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/core/cluster.h"
#include "coordinator/core/describe/job_view.h"
#include "coordinator/engine/engine_observer.h"
#include "coordinator/engine/job_signals.h"
#include "coordinator/security/access.h"
#include "coordinator/store/lease.h"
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

  // By id or name, with the latest progress. A name is first looked for among `owner`'s.
  // JOB_NOT_FOUND if there is none.
  absl::StatusOr<JobRecord> FindJob(std::string_view id_or_name, std::string_view owner = "");
  // That job, or else the jobs of that sweep, oldest first.
  absl::StatusOr<std::vector<JobRecord>> FindJobs(std::string_view id_or_name,
                                                  std::string_view owner = "");
  // The cluster's copy if it has one, since that has the latest progress.
  const JobRecord& Latest(const JobRecord& stored) const;
  void Latest(const JobRecord&& stored) const = delete;
  // Replaces a job's record with one that differs only in its files.
  void Amend(const JobRecord& job);
};

class Engine {
 public:
  using Change = std::function<absl::Status(EngineState&, absl::Time now)>;
  using Look = std::function<absl::Status(EngineState&, JobViewer&)>;

  // These must outlive the engine.
  struct Surroundings {
    Lease& lease;
    JobSignals& signals;
    Credentials& credentials;
    EngineObserver& observer;
  };

  // `now` is by the store's clock.
  Engine(const ClusterOptions& options, Store store, StoredState stored, absl::Time now,
         const Surroundings& surroundings);
  // Finishes the queued changes.
  ~Engine();

  // Queues a change. `done` gets its status after the commit, on the engine's thread. While the
  // engine stalls or no longer leads, the change does not run.
  void Post(Change change, std::function<void(const absl::Status&)> done = nullptr);
  // Posts a change and waits for the commit. If all went well, `look` is then shown the state,
  // which spares the caller a wait for the next commit to let go of it.
  absl::Status Write(Change change, Look look = nullptr);

  // Calls `read` with committed state, which it must leave as it is. One that can return a status
  // gets CheckLeading's failure instead.
  template <typename Reader>
  auto Read(const Reader& read) {
    using Result = std::decay_t<std::invoke_result_t<Reader, EngineState&>>;
    const absl::MutexLock lock(state_mutex_);
    if constexpr (std::is_constructible_v<Result, absl::Status>) {
      if (absl::Status leading = CheckLeading(); !leading.ok()) return Result(std::move(leading));
    }
    return read(*state_);
  }

  // Lets `rewrite` commit what it likes, and starts afresh from the store. Agents connect again.
  absl::Status Rewrite(const std::function<absl::Status(Store&)>& rewrite);

  // UNAVAILABLE once another coordinator may lead. Ask just before any effect outside the store.
  absl::Status CheckLeading() const { return surroundings_.lease.Check(); }
  // The store's clock as of the start, moved on by one that never jumps.
  absl::Time Now() const;

 private:
  struct Task {
    Change change;
    std::function<void(const absl::Status&)> done;
    Look look;
    absl::Status status;
  };

  void Enqueue(Task task);
  void Loop();
  // A failure stands for that of every task.
  absl::Status RunBatch(std::vector<Task>& tasks);
  void Tell(Effects& effects) ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_mutex_);
  void Stall(const absl::Status& failure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_mutex_);
  void TryToRecover() ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_mutex_);
  // Closes the agents' streams with `why`. Gives up the lease if the store cannot be read.
  void Reload(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_mutex_);

  const absl::Time started_;
  const std::chrono::steady_clock::time_point started_steady_ = std::chrono::steady_clock::now();
  const Surroundings surroundings_;
  absl::Time next_tick_ = started_;

  absl::Mutex state_mutex_;
  std::unique_ptr<EngineState> state_ ABSL_GUARDED_BY(state_mutex_);
  absl::Status stall_ ABSL_GUARDED_BY(state_mutex_);

  absl::Mutex queue_mutex_;
  std::vector<Task> queue_ ABSL_GUARDED_BY(queue_mutex_);
  bool stopping_ ABSL_GUARDED_BY(queue_mutex_) = false;

  std::thread thread_;
};

}  // namespace muster

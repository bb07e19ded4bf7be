#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "coordinator/core/effects.h"
#include "coordinator/core/jobs/job_table.h"
#include "coordinator/core/nodes/node_table.h"
#include "coordinator/core/nodes/path_probes.h"
#include "coordinator/scheduler/schedule.h"

namespace muster {

// Keeps the scheduler's indexes of waiting and running jobs in step with their records, calls the
// scheduler, and acts on its decisions. Not thread-safe.
class Dispatcher {
 public:
  // These must outlive the dispatcher, and so must its options.
  struct Surroundings {
    JobTable& jobs;
    const NodeTable& nodes;
    PathProbes& paths;
    Changes& changes;
  };

  Dispatcher(const Surroundings& surroundings, const ClusterOptions& options, int64_t epoch);

  // These change nothing for a job that is where it belongs already.
  void Enqueue(const JobRecord& job, absl::Time now);
  void Dequeue(const JobRecord& job);
  // If the job is queued, describes it to the scheduler anew.
  void Requeue(const JobRecord& job, absl::Time now);
  // Gives up the devices that are being kept for a job.
  void DropNomination(const JobRecord& job);
  // Must follow each change to a running job. Returns its shape while it holds devices; else null.
  std::shared_ptr<const scheduler::Shape> UpdateRunning(JobRecord& job, absl::Time now);
  // For when a node's list of devices has changed: the scheduler knows a GPU by its place there.
  void Relocate(const LiveNode& node, absl::Time now);

  // Starts and preempts jobs until the scheduler has nothing more to do.
  void Schedule(absl::Time now, Reconciler reconcile);

  scheduler::State state() const { return {nodes_.fleet(), queue_, running_, options_.policy}; }
  scheduler::Usage& usage() { return running_.usage(); }
  // Whether some known hardware could ever run a job with this spec.
  bool MayEverRun(const v1::JobSpec& spec) const;
  // Whether a pending job could have its last attempt's devices back, within its queue's quota.
  bool MayRetakeDevices(const JobRecord& job) const;
  scheduler::Job AsWaiting(const JobRecord& job, absl::Time now) const;
  v1::Placement WithDevices(const scheduler::Placement& placement,
                            const scheduler::Shape& shape) const;

 private:
  void AddToQueue(const JobRecord& job, absl::Time now);
  void AvoidSuspect(const JobRecord& job);
  void AddToRunning(const JobRecord& job, absl::Time now);
  void FreeDevices(JobRecord& job, absl::Time now);
  void RunCycle(absl::Time now, Reconciler reconcile);
  void Start(LiveJob& job, const scheduler::Start& start, absl::Time now);
  void Preempt(JobRecord& job, const scheduler::Victim& victim, const scheduler::Start& next,
               absl::Time now) const;

  JobTable& jobs_;
  const NodeTable& nodes_;
  PathProbes& paths_;
  Changes& changes_;
  const ClusterOptions& options_;
  const int64_t epoch_;

  scheduler::Queue queue_;
  scheduler::Running running_;
  absl::Time wake_at_ = absl::InfiniteFuture();
  std::map<int64_t, absl::Time> noted_checkpoints_;  // Of running jobs, by sequence.
  std::set<std::string> avoiding_;                   // Jobs that avoid a node, for one cycle.
};

}  // namespace muster

// What one scheduling cycle has decided so far, and the devices, quotas and fair shares that those
// decisions leave.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "coordinator/scheduler/schedule.h"
#include "coordinator/scheduler/sharing/queue_quota.h"

namespace muster::scheduler {

// Not thread-safe. The state, and any job that is passed in, must outlive it.
class Draft : public State {
 public:
  Draft(const State& state, absl::Time now) : State(state), now(now) {}

  QueueQuota& QuotaOf(std::string_view queue_name);
  // What the user's fair share is judged by. The reference stays valid, and up to date.
  double& UsageOf(std::string_view user);
  bool IsLeaving(const RunningJob& job) const {
    return job.leaving || (!stopped_.empty() && stopped_.contains(job.info.sequence));
  }
  bool IsAnyLeaving() const { return !running.leaving().empty() || !stopped_.empty(); }

  // Counts the devices in the view, the quota and the fair share; a `change` of -1 takes that back.
  void Charge(const Job& job, const Placement& placement, int change);
  // Likewise counts a job's GPUs as about to be free.
  void MarkLeaving(const RunningJob& job, int change) {
    QuotaOf(job.info.queue).Add(job.info.user, job.classes, {.leaving = change});
  }

  void Begin(const Job& job, Start start);
  // Keeps devices for a job that cannot start on them yet.
  void Nominate(const Job& job, const Placement& placement);
  void Preempt(const Job& job, Preemption preemption);
  void StopOverdueJobs();
  void WakeAt(absl::Time time) {
    if (time > now) decisions.wake_at = std::min(decisions.wake_at, time);
  }
  // Whether the time has come. If not, there will be a cycle then.
  bool IsDue(absl::Time time) {
    WakeAt(time);
    return time <= now;
  }

  // These jobs are in none of Running's indexes, and not yet in `decisions`.
  std::deque<RunningJob>& started() { return started_; }
  std::span<const RunningJob* const> StartedOn(NodeId node) const;
  bool has_elastic_start() const { return has_elastic_start_; }
  const std::vector<std::pair<const Job*, Placement>>& nominated() const { return nominated_; }

  const absl::Time now;
  // Running jobs, starts, nominations and reservations all have their devices taken in it.
  FleetView view = FleetView::AsItIs(fleet);
  Decisions decisions;

 private:
  absl::node_hash_map<std::string, QueueQuota> quotas_;
  std::pair<const std::string, QueueQuota>* last_quota_ = nullptr;  // Mostly the next one too.
  absl::node_hash_map<std::string, double> usage_;
  absl::flat_hash_set<int64_t> stopped_;
  std::deque<RunningJob> started_;
  absl::flat_hash_map<NodeId, absl::InlinedVector<const RunningJob*, 2>> started_on_;
  bool has_elastic_start_ = false;
  std::vector<std::pair<const Job*, Placement>> nominated_;
};

}  // namespace muster::scheduler

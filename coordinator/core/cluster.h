// The coordinator's state machine. It does no I/O and reads no clock: events and the time go in,
// and Settle returns what to store and what to send. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/core/diagnosis.h"
#include "coordinator/core/options.h"
#include "coordinator/core/records.h"
#include "coordinator/core/suspicion.h"
#include "coordinator/scheduler/forecast.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// Names one agent stream. Never reused, and never 0.
using SessionId = uint64_t;

// Older use has no bearing on the fair share after a restart.
inline constexpr absl::Duration kUsageMemory = absl::Hours(24 * 60);

// What the store holds for a coordinator that is starting.
struct StoredState {
  int64_t epoch = 1;
  int64_t last_job_sequence = 0;
  std::vector<JobRecord> unfinished_jobs;
  std::vector<NodeRecord> nodes;
  std::vector<UsageRecord> recent_usage;  // Of the last kUsageMemory.
};

// The caller commits the records first, and only then acts on the rest or answers anyone.
struct Effects {
  // Valid until the cluster's next event. A copy would cost as much as all of a job's attempts.
  std::vector<std::reference_wrapper<const JobRecord>> jobs_to_store;
  std::vector<std::unique_ptr<JobRecord>> ended_jobs;  // Those of them that the cluster has let go.
  std::vector<NodeRecord> nodes_to_store;
  std::vector<UsageRecord> usage_to_add;
  std::vector<std::pair<SessionId, v1::SyncResponse>> messages;
  std::vector<SessionId> sessions_to_close;
  std::vector<std::string> jobs_to_announce;  // To their watchers.
};

class Cluster {
 public:
  // Tick must be called at least this often.
  static constexpr absl::Duration kTickInterval = absl::Milliseconds(500);

  Cluster(const ClusterOptions& options, StoredState state, absl::Time now);
  Cluster(const Cluster&) = delete;

  void Reconfigure(const ClusterOptions& options, absl::Time now);

  // `job` has an unused id, an owner and an admitted spec.
  void Submit(JobRecord job, absl::Time now);
  // Changes nothing for a job that has ended.
  void Stop(std::string_view job_id, v1::StopMode mode, absl::Time now);

  // Replaces the record of a job that FindJob has, with one that differs only in its files.
  void Amend(const JobRecord& job);
  // What a running job has to store was just refused for lack of room. It is not given up for that.
  void NoteNoRoom(std::string_view job_id, std::string why, absl::Time now);

  // Whether a new agent may take this name. `is_held`: another has a credential for it.
  absl::Status CheckJoin(const v1::JoinRequest& request, bool is_held) const;
  // Takes a session's first message. The node's name is the credential's, not the message's.
  absl::Status Connect(const std::string& node, SessionId session, const v1::SyncRequest& hello,
                       absl::Time now);
  // Both are ignored unless `session` is the node's current one.
  void Report(const std::string& node, SessionId session, const v1::SyncRequest& report,
              absl::Time now);
  void Disconnect(const std::string& node, SessionId session);

  // Forgets the hardware of a node that is not connected and has no job, until it joins again.
  void Retire(const std::string& node, absl::Time now);
  // Forgets the nodes that have been lost for `patience`, or, if they are replaceable or retired,
  // for `short_patience`. The caller deletes their records, whose names it returns.
  std::vector<std::string> ForgetLostNodes(absl::Duration patience, absl::Duration short_patience,
                                           absl::Time now);
  absl::StatusOr<v1::Node> Drain(const v1::DrainNodeRequest& request, absl::Time now);

  // Has every node look for these paths, afresh where it lacked one.
  void AskForPaths(const std::vector<std::string>& paths, absl::Time now);
  // Whether every connected node has done so.
  bool HasAnswersFor(const std::vector<std::string>& paths) const;

  // Asks the rank's agent to serve a call of Exec, and returns its node's name.
  absl::StatusOr<std::string> OfferExec(const std::string& exec_id, const JobRecord& job, int rank);
  void WithdrawExec(const std::string& exec_id);

  void Tick(absl::Time now);

  // Places what can be placed, and returns the effects of every event since the last call.
  // Jobs that have ended are forgotten here: from then on only the store has them.
  [[nodiscard]] Effects Settle(absl::Time now);

  const scheduler::Fleet& fleet() const { return fleet_; }
  scheduler::State scheduler_state() const { return {fleet_, queue_, running_, options_.policy}; }
  // Of the last Settle.
  absl::Time now() const { return now_; }
  const ClusterOptions& options() const { return options_; }
  int64_t last_job_sequence() const { return last_job_sequence_; }
  // Null unless the job is unfinished or ended since the last Settle.
  const JobRecord* FindJob(std::string_view id) const;
  // Likewise, among the jobs submitted since the last Settle, which the store does not have yet.
  const JobRecord* FindUnstoredRequest(std::string_view owner, std::string_view request_id) const;
  // Those that have this name, or whose sweep has it.
  std::vector<const JobRecord*> UnfinishedJobsNamed(std::string_view name) const;
  // An unfinished job that has one of these in `after`; else null.
  const JobRecord* FindJobAfter(const std::set<std::string>& job_ids) const;
  // Those that hold devices.
  std::vector<const JobRecord*> RunningJobs() const;
  // Those that still wait for the node.
  std::vector<const JobRecord*> JobsOn(const std::string& node) const;
  // Whether `more` would leave the owner with over `limit` pending jobs.
  bool WouldExceed(const std::string& owner, int64_t more, int64_t limit) const;
  // Why a pending job is not in the queue; nothing if it is.
  std::optional<v1::Explanation> WhyHeld(const JobRecord& job) const;
  // What a running job's nodes are preparing; else empty.
  std::string ActivityOf(const JobRecord& job) const;
  // Why its files or output are being refused; else empty.
  std::string WhyNoRoom(const JobRecord& job) const;

  // Where a job that was admitted would run, or why it would wait.
  v1::PlanJobResponse Plan(JobRecord job) const;
  // For a pending job.
  v1::Explanation ExplainWaiting(const JobRecord& job) const;
  // For a short account of many: a Glance gives the forecasts.
  const std::vector<scheduler::Reservation>& reservations() const { return reservations_; }
  // In a large fleet, the devices that it counts are those of up to 2 ms per node ago.
  std::string SummarizeWait(const scheduler::Shape& shape,
                            const scheduler::Forecast& forecast) const;

  std::vector<const scheduler::Node*> NodesNotLost() const;
  // Both are for a known node.
  bool IsConnected(const std::string& node) const { return nodes_.at(node).session != 0; }
  const v1::Node& DescriptionOf(const std::string& node) const {
    return nodes_.at(node).record.node();
  }
  // Up to `limit` nodes that `wanted` accepts, with names after `after`.
  std::vector<v1::Node> ListNodes(std::string_view after, size_t limit,
                                  const std::function<bool(const v1::Node&)>& wanted) const;

  struct Part {
    std::string job_id;
    int attempt;
    int node_index;
  };
  // The node's part in a running attempt.
  std::optional<Part> FindPart(const std::string& node, std::string_view attempt_id) const;

 private:
  // What is known of a running attempt besides its record.
  struct LiveAttempt {
    bool is_timed = false;  // This coordinator saw it begin.
    int64_t first_step = 0;
    absl::Time first_step_at;
    // By node index.
    std::map<int, std::string> activities;
    std::map<int, int64_t> saving_bytes;
    RankWatch ranks;
    std::optional<absl::Time> examined_since;
    absl::Time early_exit_due = absl::InfinitePast();
  };

  struct NoRoom {
    std::string why;
    absl::Time since;
    absl::Time last_refusal;
  };

  struct LiveJob {
    JobRecord record;
    LiveAttempt attempt;
    absl::Time last_activity;  // For the save timeout.
    absl::Time noted_checkpoint;
    std::optional<absl::Time> not_before;  // The end of its backoff.
    std::optional<NoRoom> no_room;
  };

  // One with a cap.
  struct LiveSweep {
    int max_running = 0;
    std::map<int64_t, std::string> held;  // By sequence.
    std::set<std::string> released;       // Queued or running.
  };

  // What jobs with equal `awaited_job_ids` still wait for. A sweep's jobs share one, so the end of
  // an earlier job changes none of their records.
  struct Prerequisites {
    std::map<int64_t, std::string> awaited;  // By sequence.
    std::set<std::string> waiting;
  };

  struct LiveNode {
    NodeRecord record;
    scheduler::NodeId id = 0;
    scheduler::Node idle;
    SessionId session = 0;
    uint64_t incarnation = 0;
    absl::Time last_heard;
    bool leaving = false;
    bool is_in_doubt = false;                         // It is overdue, but so are most.
    std::map<std::string, std::string> held_devices;  // By others than its jobs, and in which way.
    google::protobuf::Map<std::string, v1::Telemetry> telemetry;
    std::map<std::string, bool> paths;  // Its answers about the wanted paths.
    std::map<std::string, int> parts;   // Its index in each running job that it is awaited for.
  };

  // cluster.cc
  // Brings the queue, the nodes and the effects in line with a job's changed record.
  void Reconcile(LiveJob& job, absl::Time now);
  void ReconcileNode(LiveJob& job, int node_index);
  bool HasWaitedInVain(const LiveJob& job, absl::Time now) const;

  // cluster_schedule.cc
  scheduler::Job AsWaiting(const JobRecord& job, absl::Time now) const;
  void Enqueue(LiveJob& job, absl::Time now);
  void AvoidSuspect(LiveJob& job);
  void TrackRunning(LiveJob& live, absl::Time now);
  void ReconcileRunning(LiveJob& job, absl::Time now);
  void StartJob(const scheduler::Start& start, absl::Time now);
  void Displace(const scheduler::Eviction& eviction, absl::Time now);
  void Schedule(absl::Time now);
  v1::Placement WithDevices(const scheduler::Placement& placement,
                            const scheduler::Shape& shape) const;

  // cluster_plans.cc
  v1::Explanation Explain(const scheduler::Shape& shape, const scheduler::Forecast& forecast) const;

  // cluster_reports.cc
  void TakeProgress(LiveJob& job, int node_index, const v1::Progress& progress, absl::Time now);
  void TakeAttemptReport(LiveJob& job, int node_index, const v1::AttemptReport& report,
                         absl::Time now);
  // Empty unless the report brings a Python that the job's requirements rule out.
  std::string JudgePython(const JobRecord& job, int node_index,
                          const v1::AttemptReport& report) const;
  // Has a hung attempt examined, and then killed. Returns whether its record changed.
  bool JudgeHang(LiveJob& job, absl::Time now);
  void WatchRanks(LiveJob& job, absl::Time now);

  // cluster_faults.cc
  void JudgeSilence(absl::Duration absent, absl::Time now);
  void DeclareLost(LiveNode& node, absl::Time now);
  void Abandon(LiveJob& job, int node_index, std::string_view why, absl::Time now);
  bool MayReadopt(const JobRecord& job, const LiveNode& returned) const;
  void ReadoptAttempts(LiveNode& returned, const v1::SyncRequest& hello, absl::Time now);

  // cluster_blame.cc
  // For a job whose last attempt has just been judged.
  void WeighSuspicions(const JobRecord& job);
  void EndQuarantine(const std::string& name);
  void ExpireQuarantines(absl::Time now);
  // One user's failures must not keep another off a node.
  void LiftQuarantinesFor(const std::string& user);

  // cluster_findings.cc
  bool MayRun(const v1::JobSpec& spec) const;
  // Passes on what the job's last attempt has taught it, if anything.
  void TellSweep(const JobRecord& job, absl::Time now);

  // cluster_holds.cc
  // Notes what a pending job waits for, and returns whether that keeps it out of the queue.
  bool BacksOff(LiveJob& job, absl::Time now);
  // Likewise, for any unfinished job.
  bool Hold(const JobRecord& job);
  void AwaitEarlierJobs(const JobRecord& job);
  void TellDependents(const JobRecord& ended, absl::Time now);
  // Passes the ends of jobs and of backoffs on to those that they held up.
  void ReleaseHolds(absl::Time now);

  // cluster_requests.cc
  void WantPaths(const std::vector<std::string>& paths, absl::Time now);
  void ForgetUnwantedPaths(absl::Time now);
  void SetPaths(LiveNode& node, std::map<std::string, bool> paths);
  void TellAllNodes();

  // cluster_nodes.cc
  void CloseSession(LiveNode& node);
  // Derives the scheduler's view of the node from scratch, so that it cannot drift.
  void RefreshFleet(LiveNode& node);
  // The job that holds each of the node's busy GPUs, by device id.
  std::map<std::string, std::string> DeviceHolders(const LiveNode& node) const;
  void TakeDescription(LiveNode& node, const std::string& name, const v1::Node& description,
                       absl::Time now);
  static std::string UnavailableReason(const LiveNode& node);
  static std::string UnavailableReason(const LiveNode& node, const v1::Device& gpu);
  v1::Node DescribeNode(const LiveNode& node) const;
  v1::SyncResponse MessageFor(const LiveNode& node) const;

  ClusterOptions options_;
  const int64_t epoch_;
  int64_t last_job_sequence_;
  absl::Time last_tick_;
  absl::Time now_;
  absl::Time verdicts_from_ = absl::InfinitePast();  // Until then, silence is in doubt.

  absl::node_hash_map<std::string, LiveJob> jobs_;
  absl::btree_set<std::string> running_jobs_;
  std::map<std::string, int64_t> job_counts_;  // By owner.
  std::map<std::string, LiveNode, std::less<>> nodes_;
  // RefreshFleet keeps both, so that a tick costs nothing for the nodes that are gone.
  std::map<std::string, LiveNode*> nodes_not_lost_;
  std::set<std::string> quarantined_;
  scheduler::Fleet fleet_;
  scheduler::Queue queue_;
  scheduler::Running running_;
  std::vector<scheduler::Reservation> reservations_;
  absl::Time wake_at_ = absl::InfiniteFuture();
  absl::btree_set<std::pair<absl::Time, std::string>> backoffs_;
  Suspicions suspicions_;
  std::map<std::string, Prerequisites> prerequisites_;          // By a digest of `awaited_job_ids`.
  std::map<std::string, std::vector<std::string>> dependents_;  // Those keys, by awaited job.
  std::map<std::string, LiveSweep> sweeps_;
  std::map<std::string, absl::Time> wanted_paths_;  // And when each was last wanted.
  std::map<std::string, std::pair<std::string, std::string>>
      execs_;  // Each one's node and attempt.

  mutable std::map<std::pair<scheduler::Shape, scheduler::Wait>, std::string> summaries_;
  mutable absl::Time summaries_since_;

  // Since the last Settle. Ordered, so that equal histories give equal effects.
  bool needs_scheduling_ = true;
  absl::btree_set<std::string> ended_jobs_;
  absl::btree_set<std::string> changed_sweeps_;
  absl::btree_set<std::string> avoiding_jobs_;
  std::vector<UsageRecord> usage_to_add_;
  std::map<std::pair<std::string, std::string>, std::string> unstored_requests_;
  absl::btree_set<std::string> jobs_to_store_;
  absl::btree_set<std::string> jobs_to_announce_;
  absl::btree_set<std::string> nodes_to_store_;
  absl::btree_set<std::string> nodes_to_tell_;
  std::vector<SessionId> sessions_to_close_;
};

}  // namespace muster

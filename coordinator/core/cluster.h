// The coordinator's state machine. It does no I/O and reads no clock: events and the time go in,
// and Settle returns what to store and what to send. Not thread-safe.
//
// Its parts own the state: JobTable the unfinished jobs, NodeTable the nodes, Holds the jobs that
// may not be queued yet, and Dispatcher the queue. Cluster passes each event on to them, and
// Reconcile brings all of them in line whenever a job's record has changed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/core/effects.h"
#include "coordinator/core/holds/holds.h"
#include "coordinator/core/jobs/job_table.h"
#include "coordinator/core/nodes/arriving_files.h"
#include "coordinator/core/nodes/exec_offers.h"
#include "coordinator/core/nodes/failure_detector.h"
#include "coordinator/core/nodes/node_table.h"
#include "coordinator/core/nodes/path_probes.h"
#include "coordinator/core/nodes/quarantine.h"
#include "coordinator/core/options.h"
#include "coordinator/core/scheduling/dispatcher.h"
#include "coordinator/core/scheduling/next_attempts.h"
#include "coordinator/core/scheduling/wait_reasons.h"

namespace muster {

class Cluster {
 public:
  // Tick must be called at least this often.
  static constexpr absl::Duration kTickInterval = absl::Milliseconds(500);

  Cluster(ClusterOptions options, StoredState state, absl::Time now);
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

  // Takes a session's first message. The node's name is the credential's, not the message's.
  absl::Status Connect(const std::string& node, SessionId session, const v1::SyncRequest& hello,
                       absl::Time now);
  // Ignored unless `session` is the node's current one.
  void Report(const std::string& node, SessionId session, const v1::SyncRequest& report,
              absl::Time now);
  // Forgets the nodes that have been lost for `patience`, or, if they are replaceable or retired,
  // for `short_patience`. The caller deletes their records, whose names it returns.
  std::vector<std::string> ForgetLostNodes(absl::Duration patience, absl::Duration short_patience,
                                           absl::Time now);

  void Tick(absl::Time now);

  // Places what can be placed, and returns the effects of every event since the last call.
  // Jobs that have ended are forgotten here: from then on only the store has them.
  [[nodiscard]] Effects Settle(absl::Time now);

  // Events that change no job go straight to these parts.
  NodeTable& nodes() { return nodes_; }
  PathProbes& paths() { return paths_; }
  ExecOffers& execs() { return execs_; }
  ArrivingFiles& arriving_files() { return arriving_files_; }

  // Of the last Settle.
  absl::Time now() const { return now_; }
  const ClusterOptions& options() const { return options_; }
  const JobTable& jobs() const { return jobs_; }
  const NodeTable& nodes() const { return nodes_; }
  const Holds& holds() const { return holds_; }
  const Dispatcher& dispatcher() const { return dispatcher_; }
  const WaitReasons& wait_reasons() const { return wait_reasons_; }
  scheduler::State scheduler_state() const { return dispatcher_.state(); }
  // Null unless the job is unfinished or ended since the last Settle.
  const JobRecord* FindJob(std::string_view id) const;

 private:
  void Reconcile(LiveJob& job, absl::Time now);
  void Propagate(LiveJob& job, JobChange change, absl::Time now);
  // Passes on to the sweep's waiting jobs what the job's last attempt has taught it, if anything.
  void TellSweep(const JobRecord& job, absl::Time now);

  void TakeAttemptReport(LiveJob& job, const LiveNode& node, int node_index,
                         const v1::AttemptReport& report, absl::Time now);
  void DeclareLost(LiveNode& node, absl::Time now);
  // For an attempt that a node which has just connected still has.
  void ReadoptIfIntact(LiveNode& returned, const v1::AttemptReport& report, absl::Time now);
  v1::SyncResponse MessageFor(const LiveNode& node) const;

  ClusterOptions options_;
  const int64_t epoch_;
  absl::Time last_tick_;
  absl::Time now_;
  Changes changes_ = {.needs_scheduling = true};

  JobTable jobs_;
  NodeTable nodes_{options_, changes_};
  FailureDetector failure_detector_{nodes_, options_};
  Quarantine quarantine_{nodes_, jobs_};
  PathProbes paths_{nodes_};
  ExecOffers execs_{nodes_};
  ArrivingFiles arriving_files_{nodes_};
  Holds holds_{jobs_};
  Dispatcher dispatcher_{{jobs_, nodes_, paths_, changes_}, options_, epoch_};
  NextAttempts next_attempts_{{jobs_, nodes_, failure_detector_, dispatcher_}};
  WaitReasons wait_reasons_{nodes_.fleet(), options_};
};

}  // namespace muster

#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/jobs/job_table.h"
#include "coordinator/core/nodes/failure_detector.h"
#include "coordinator/core/scheduling/dispatcher.h"

namespace muster {

// Shortens the gap between two attempts of a job. It has the nodes that the next one is likely to
// get fetch the job's files, and stops waiting for nodes that are known to be dead. All of this is
// worked out afresh at each tick, and no hint is stored. Not thread-safe.
class NextAttempts {
 public:
  // These must outlive this object.
  struct Surroundings {
    JobTable& jobs;
    NodeTable& nodes;
    FailureDetector& failure_detector;
    const Dispatcher& dispatcher;
  };

  explicit NextAttempts(const Surroundings& surroundings)
      : jobs_(surroundings.jobs),
        nodes_(surroundings.nodes),
        failure_detector_(surroundings.failure_detector),
        dispatcher_(surroundings.dispatcher) {}

  void Tick(absl::Time now, Reconciler reconcile);

 private:
  // A running job that will probably need another attempt.
  struct Candidate {
    LiveJob* job;
    scheduler::NodeId missing_node = -1;
  };

  std::vector<Candidate> FindCandidates(absl::Time now);
  // By their indexes in the job's attempt.
  std::vector<int> DeadNodesOf(const LiveJob& job, absl::Time now) const;
  void Hint(const JobRecord& job, const scheduler::Placement& next);
  // Tells the nodes this tick's hints, and withdraws all others.
  void PublishHints();

  JobTable& jobs_;
  NodeTable& nodes_;
  FailureDetector& failure_detector_;
  const Dispatcher& dispatcher_;
  std::map<std::string, std::set<std::string>> hints_;  // This tick's trees, by node.
  std::set<std::string> hinted_;                        // The last tick's nodes.
};

}  // namespace muster

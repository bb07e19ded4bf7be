#pragma once

#include <vector>

#include "absl/time/time.h"
#include "coordinator/core/nodes/node_table.h"

namespace muster {

// Finds the nodes that have missed their heartbeats. When most are silent at once, the fault is
// more likely the coordinator's, so they are only put in doubt. Not thread-safe.
class FailureDetector {
 public:
  // Both must outlive this object.
  FailureDetector(NodeTable& nodes, const ClusterOptions& options)
      : nodes_(nodes), options_(options) {}

  // `absent` is for how long the coordinator has not run since the last call.
  std::vector<LiveNode*> FindLost(absl::Duration absent, absl::Time now);
  // The nodes that are not lost yet, but late or closed for a while. None if most are away.
  std::vector<const LiveNode*> FindMissing(absl::Time now);
  // Whether its connection closed longer ago than an agent takes to connect or to start again.
  bool IsClosed(const LiveNode& node, absl::Time now) const {
    return node.closed_at && now - *node.closed_at >= options_.node_timeout / 6;
  }
  void DoubtUntil(absl::Time time) { doubts_until_ = time; }
  // Heartbeats are out of step, so when one node is overdue, others that went with it are late.
  bool IsLate(const LiveNode& node, absl::Time now) const {
    return now - node.last_heard > options_.node_timeout / 2;
  }

 private:
  NodeTable& nodes_;
  const ClusterOptions& options_;
  absl::Time doubts_until_ = absl::InfinitePast();
};

}  // namespace muster

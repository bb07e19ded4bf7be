#pragma once

#include <string>

#include "absl/time/time.h"
#include "coordinator/core/jobs/job_table.h"
#include "coordinator/core/nodes/bad_node_detector.h"
#include "coordinator/core/nodes/node_table.h"

namespace muster {

// Takes a node that breaks jobs out of service for a while. Not thread-safe.
class Quarantine {
 public:
  // Both must outlive this object.
  Quarantine(NodeTable& nodes, const JobTable& jobs) : nodes_(nodes), jobs_(jobs) {}

  void Restore(const NodeRecord& node) { detector_.Restore(node); }
  // For a job whose last attempt has just been judged.
  void Weigh(const JobRecord& job);
  void Expire(absl::Time now);
  // One user's failures must not keep another off a node.
  void LiftFor(const std::string& user);

 private:
  void Lift(LiveNode& node);

  NodeTable& nodes_;
  const JobTable& jobs_;
  BadNodeDetector detector_;
};

}  // namespace muster

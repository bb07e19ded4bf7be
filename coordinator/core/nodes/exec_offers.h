#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/core/nodes/node_table.h"

namespace muster {

// The calls of Exec that wait for an agent to serve them. Not thread-safe.
class ExecOffers {
 public:
  // `nodes` must outlive this object.
  explicit ExecOffers(NodeTable& nodes) : nodes_(nodes) {}

  // Asks the rank's agent, and returns its node's name. JOB_NOT_RUNNING or INVALID_REQUEST.
  absl::StatusOr<std::string> Offer(const std::string& exec_id, const JobRecord& job, int rank);
  void Withdraw(const std::string& exec_id);
  void AddTo(const std::string& node, v1::SyncResponse& message) const;

 private:
  struct Target {
    std::string node;
    std::string attempt_id;
  };

  NodeTable& nodes_;
  std::map<std::string, Target> offers_;  // By exec id.
};

}  // namespace muster

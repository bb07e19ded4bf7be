#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/core/nodes/node_table.h"
#include "coordinator/scheduler/queue.h"

namespace muster {

// Has the agents look for the paths that jobs need on their nodes. Not thread-safe.
class PathProbes {
 public:
  // `nodes` must outlive this object.
  explicit PathProbes(NodeTable& nodes) : nodes_(nodes) {}

  void Want(const std::vector<std::string>& paths, absl::Time now);
  // Also has a node that lacked one of them look again.
  void AskAfresh(const std::vector<std::string>& paths, absl::Time now);
  // Whether every connected node has looked.
  bool HasAnswersFor(const std::vector<std::string>& paths) const;
  // Forgets the paths that nobody has wanted for a while.
  void Expire(const scheduler::Queue& queue, absl::Time now);

  void AddTo(v1::SyncResponse& message) const;
  void TakeAnswers(LiveNode& node, const v1::SyncRequest& report);

 private:
  NodeTable& nodes_;
  std::map<std::string, absl::Time> wanted_;  // And when each was last wanted.
};

}  // namespace muster

#pragma once

#include <cstdint>
#include <map>

#include "absl/time/time.h"
#include "coordinator/core/records.h"

namespace muster {

// Tells from a gang's reports whether the nodes whose connections have closed are dead, or have
// only lost their agents. A wrong "dead" could cost a save that is on such a node alone, while a
// wrong "not known" costs only the node timeout, so any doubt gives the latter. It follows one
// attempt. Not thread-safe.
class PeerLoss {
 public:
  void TakeReport(int node_index, const v1::AttemptReport& report, absl::Time now);

  // `closings` has the times at which the connections closed, by node index.
  bool ShowsDead(const AttemptRecord& attempt, const std::map<int, absl::Time>& closings) const;

 private:
  enum class Sign { kNone, kSignalled, kLostPeer, kOwnTrouble };

  bool RanksWentWithAgent(const AttemptRecord& attempt, int node_index, absl::Time closed) const;

  std::map<int, Sign> signs_;                       // By node index.
  absl::Time first_loss_ = absl::InfiniteFuture();  // When a node first told of a lost peer.
  int64_t step_ = 0;
  absl::Time last_step_;
};

}  // namespace muster

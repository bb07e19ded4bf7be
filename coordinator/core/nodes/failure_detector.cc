#include "coordinator/core/nodes/failure_detector.h"

namespace muster {
namespace {

// When most nodes are silent, each is given this many timeouts. A rack can really be gone.
constexpr int kTimeoutsInDoubt = 20;

}  // namespace

std::vector<LiveNode*> FailureDetector::FindLost(absl::Duration absent, absl::Time now) {
  int expected = 0;
  int late = 0;
  std::vector<LiveNode*> overdue;
  for (const auto& [name, node] : nodes_.not_lost()) {
    node->last_heard = std::min(node->last_heard + absent, now);
    if (now - node->last_heard > options_.node_timeout) overdue.push_back(node);
    if (node->leaving) continue;
    ++expected;
    late += IsLate(*node, now) ? 1 : 0;
  }
  // They come back one by one, and the last must not be lost for being a minority by then.
  if (late >= 2 && 2 * late > expected) doubts_until_ = now + options_.node_timeout;
  std::vector<LiveNode*> lost;
  for (LiveNode* node : overdue) {
    if (now >= doubts_until_ || node->leaving ||
        now - node->last_heard > kTimeoutsInDoubt * options_.node_timeout) {
      lost.push_back(node);
    } else if (!std::exchange(node->is_in_doubt, true)) {
      nodes_.CloseSession(*node);
      nodes_.Refresh(*node);
    }
  }
  return lost;
}

}  // namespace muster

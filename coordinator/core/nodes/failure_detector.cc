#include "coordinator/core/nodes/failure_detector.h"

namespace muster {
namespace {

// When most nodes are silent, each is given this many timeouts. A rack can really be gone.
constexpr int kTimeoutsInDoubt = 20;

bool AreMost(int64_t nodes, int64_t of) { return nodes >= 2 && 2 * nodes > of; }

}  // namespace

std::vector<LiveNode*> FailureDetector::FindLost(absl::Duration absent, absl::Time now) {
  int expected = 0;
  int late = 0;
  std::vector<LiveNode*> overdue;
  for (const auto& [name, node] : nodes_.not_lost()) {
    node->last_heard = std::min(node->last_heard + absent, now);
    if (node->closed_at) node->closed_at = std::min(*node->closed_at + absent, now);
    if (now - node->last_heard > options_.node_timeout) overdue.push_back(node);
    if (node->leaving) continue;
    ++expected;
    late += IsLate(*node, now) ? 1 : 0;
  }
  // They come back one by one, and the last must not be lost for being a minority by then.
  if (AreMost(late, expected)) doubts_until_ = now + options_.node_timeout;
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

std::vector<const LiveNode*> FailureDetector::FindMissing(absl::Time now) {
  int expected = 0;
  std::vector<LiveNode*> away;
  for (const auto& [name, node] : nodes_.not_lost()) {
    if (node->leaving) continue;
    ++expected;
    if (!node->is_connected() || IsLate(*node, now)) away.push_back(node);
  }
  const bool is_in_doubt = now < doubts_until_ || AreMost(std::ssize(away), expected);
  std::vector<const LiveNode*> missing;
  for (LiveNode* node : away) {
    if (is_in_doubt) {
      node->closed_at.reset();  // For good, as they come back one by one.
    } else if (IsClosed(*node, now) || IsLate(*node, now)) {
      missing.push_back(node);
    }
  }
  return missing;
}

}  // namespace muster

// The operator's rules for sharing a cluster. Each cycle reads them anew, so they may change.
#pragma once

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace muster::config {
struct Key;
}

namespace muster::scheduler {

inline constexpr int kUnlimited = std::numeric_limits<int>::max() / 2;

// In GPUs.
struct Quota {
  int guaranteed = 0;
  int max = kUnlimited;
};

// What a job's priority counts as.
struct Priority {
  int shared = 0;  // Against other users' jobs.
  int own = 0;     // Among one user's jobs whose shared priorities are equal.
};

struct QueueRules {
  Quota total;
  // By model pattern; a card counts under the first that it matches. What these guarantee is part
  // of the total, and cannot be spent on other cards.
  std::vector<std::pair<std::string, Quota>> models;
  int max_priority = kUnlimited;
  absl::Duration time_limit = absl::InfiniteDuration();
  int max_per_user = kUnlimited;  // In GPUs.
  // These three are for admission; a cycle takes each job's queue as given.
  std::vector<std::string> members;      // Users and groups. Empty is everyone.
  std::vector<std::string> default_for;  // Likewise, but empty is nobody.
  int position = 0;                      // In the file.
  bool is_unlisted = false;  // Other queues are configured, and this one only has jobs left.

  // A plain user outranks others only as far as `max_priority` grants it.
  Priority PriorityOf(int priority, bool by_plain_user) const {
    const int own = std::min(priority, max_priority);
    return {by_plain_user && max_priority == kUnlimited ? std::min(own, 0) : own, own};
  }
};

struct Policy {
  // With none, all jobs are within their guarantee. Else a job whose queue is not here, as after a
  // change, may only borrow.
  std::map<std::string, QueueRules, std::less<>> queues;
  // A preempted job runs undisturbed for this long times its interruptions, plus twice the time
  // that it has lost.
  absl::Duration min_run = absl::Minutes(10);
  // A job that saves gives way to one of its priority once it has had twice that one's GPU time,
  // plus this much for each GPU that the other asks for. Infinite is never.
  absl::Duration turn = absl::Minutes(30);
  // How long a job waits before devices are kept for it. Infinite is never.
  absl::Duration reserve_after;
  // How long they then stay idle for it while no end is in sight. Infinite is for ever.
  absl::Duration reserve_for = absl::Hours(1);
  // These two are for Usage and Fleet, which their owner must tell.
  absl::Duration half_life = absl::Hours(24);
  std::vector<std::string> topology_labels = {"zone", "rack"};
  std::map<std::string, std::set<std::string, std::less<>>, std::less<>> groups;  // Of users.

  // For any name, configured or not.
  const QueueRules& RulesOf(std::string_view queue) const;
};

// The keys of a file that read into `policy`. Any fault is recorded in the file's document, and the
// policy must then be dropped whole.
std::vector<config::Key> PolicyKeys(Policy& policy);

}  // namespace muster::scheduler

// What the cluster asks of its caller, and what its parts note on the way there.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "coordinator/core/records.h"

namespace muster {

// Names one agent stream. Never reused, and never 0.
using SessionId = uint64_t;

// The caller commits the records first, and only then acts on the rest or answers anyone.
struct Effects {
  // Valid until the cluster's next event. A copy would cost as much as all of a job's attempts.
  std::vector<std::reference_wrapper<const JobRecord>> jobs_to_store;
  std::vector<std::unique_ptr<JobRecord>> ended_jobs;  // Those of them that the cluster has let go.
  std::vector<NodeRecord> nodes_to_store;
  std::vector<UsageRecord> usage_to_add;
  std::vector<std::pair<SessionId, v1::SyncResponse>> messages;
  std::vector<SessionId> sessions_to_close;
  std::vector<std::string> jobs_to_announce;  // To their watchers.
};

// What has changed since the last Settle, which turns it into Effects. The sets are ordered, so
// that equal histories give equal effects.
struct Changes {
  bool needs_scheduling = false;
  absl::btree_set<std::string> jobs_to_store;
  absl::btree_set<std::string> jobs_to_announce;
  absl::btree_set<std::string> nodes_to_store;
  absl::btree_set<std::string> nodes_to_tell;
  std::vector<UsageRecord> usage_to_add;
  std::vector<SessionId> sessions_to_close;
};

}  // namespace muster

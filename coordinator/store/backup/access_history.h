// Who may get in, and who did what. A restore must not set these back: that would revive revoked
// tokens, and erase the entries that say whose they were.
#pragma once

#include <vector>

#include "coordinator/store/store.h"

namespace muster {

struct AccessHistory {
  std::vector<Credential> credentials;
  std::vector<AuditEntry> audit;  // Oldest first.
  int64_t last_job_sequence = 0;
};

absl::StatusOr<AccessHistory> ReadAccessHistory(Store& store);

// For a store whose open transaction has just put a backup's rows in place of `before`, which may
// be empty or another cluster's. If `before` continues the backup's history, its tokens stand.
// Otherwise the backup's do, but those of people and the join token are suspended unless `before`
// has them too. Returns how many tokens are suspended.
absl::StatusOr<int64_t> CarryAccessOver(const AccessHistory& before, Store& store);

}  // namespace muster

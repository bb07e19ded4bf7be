#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "coordinator/core/jobs/attempt_monitor.h"
#include "coordinator/core/jobs/peer_loss.h"
#include "coordinator/core/jobs/save_watchdog.h"
#include "coordinator/core/records.h"

namespace muster {

struct LiveJob {
  JobRecord record;
  // These are of its last attempt, and are never stored.
  AttemptMonitor monitor;
  SaveWatchdog saving;
  PeerLoss peer_loss;
};

// What a part of the cluster calls once it has changed a job's record.
using Reconciler = absl::FunctionRef<void(LiveJob&)>;

// The jobs that are unfinished, or have ended since the last Settle. A job stays at its address
// until it is removed. Not thread-safe.
class JobTable {
 public:
  explicit JobTable(int64_t last_sequence) : last_sequence_(last_sequence) {}

  // Makes a new job pending, with the next sequence.
  LiveJob& Add(JobRecord record, absl::Time now);
  LiveJob& Restore(JobRecord record);
  // Must follow each change of a job's state.
  void UpdateIndex(const JobRecord& job);
  std::unique_ptr<JobRecord> Remove(const std::string& id);

  // Null if there is none.
  LiveJob* Find(std::string_view id);
  const LiveJob* Find(std::string_view id) const;
  LiveJob& At(std::string_view id) { return jobs_.at(id); }
  const LiveJob& At(std::string_view id) const { return jobs_.at(id); }
  // In no order.
  const absl::node_hash_map<std::string, LiveJob>& all() const { return jobs_; }
  int64_t last_sequence() const { return last_sequence_; }

  // Among the jobs added since ForgetRequests, which the store does not have yet; else null.
  const JobRecord* FindRequest(const std::string& owner, const std::string& request_id) const;
  void ForgetRequests() { requests_.clear(); }

  std::vector<LiveJob*> Running();
  // The other pending jobs of its sweep, oldest first.
  std::vector<JobRecord*> PendingSiblings(const JobRecord& job);
  // The unfinished jobs that have this name, or whose sweep has it.
  std::vector<const JobRecord*> UnfinishedNamed(std::string_view name) const;
  // An unfinished job that has one of these in `after`; else null.
  const JobRecord* FindDependent(const std::set<std::string>& job_ids) const;
  // Whether `more` would leave the owner with over `limit` pending jobs.
  bool WouldExceed(const std::string& owner, int64_t more, int64_t limit) const;
  bool HasOwnerOtherThan(const std::string& user) const;

 private:
  int64_t last_sequence_;
  absl::node_hash_map<std::string, LiveJob> jobs_;
  absl::btree_set<std::string> running_;
  std::map<std::string, int64_t> counts_;  // By owner.
  // Job ids, by owner and request id.
  std::map<std::pair<std::string, std::string>, std::string> requests_;
};

}  // namespace muster

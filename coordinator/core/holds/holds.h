#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/container/btree_set.h"
#include "absl/time/time.h"
#include "coordinator/core/holds/concurrency_limit.h"
#include "coordinator/core/holds/dependencies.h"
#include "coordinator/core/jobs/job_table.h"
#include "muster/v1/errors.pb.h"

namespace muster {

// Keeps a pending job out of the queue: until the jobs in its `after` have succeeded, its sweep has
// room for it, its `checkpoint_dir` is free, and its backoff is over. Not thread-safe.
class Holds {
 public:
  // `jobs` must outlive this object.
  explicit Holds(JobTable& jobs) : jobs_(jobs), dependencies_(jobs) {}

  // Must follow each change of a job's state. Returns whether the job is held.
  bool Update(const JobRecord& job, absl::Time now);
  // Passes the ends of jobs and of backoffs on to the jobs that they held up.
  void Release(absl::Time now, Reconciler reconcile);

  // Nothing unless the job is held, or would be if it were submitted.
  std::optional<v1::Explanation> Explain(const JobRecord& job, absl::Time now) const;

 private:
  bool BacksOff(const JobRecord& job, absl::Time now);

  JobTable& jobs_;
  Dependencies dependencies_;
  ConcurrencyLimit sweeps_;
  ConcurrencyLimit checkpoint_dirs_;
  std::map<std::string, absl::Time> backoff_ends_;  // Of pending jobs, by id.
  absl::btree_set<std::pair<absl::Time, std::string>> timers_;
  absl::btree_set<std::string> ended_;  // Since the last Release.
};

}  // namespace muster

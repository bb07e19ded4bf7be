#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/jobs/job_table.h"

namespace muster {

// Which jobs wait for which, through `after`. Not thread-safe.
class Dependencies {
 public:
  // `jobs` must outlive this object.
  explicit Dependencies(const JobTable& jobs) : jobs_(jobs) {}

  // Whether the job awaits others, in which case that is noted.
  bool Blocks(const JobRecord& job);
  // Returns the ids of the jobs whose wait is over: `ended` was their last, or did not succeed.
  std::vector<std::string> TakeEnd(const JobRecord& ended);
  // In words, for a job that awaits others.
  std::string Describe(const JobRecord& job) const;

 private:
  // Jobs with equal `awaited_job_ids`, as those of a sweep, share one. So the end of an earlier job
  // changes none of their records.
  struct Group {
    std::map<int64_t, std::string> awaited;  // Ids, by sequence.
    std::set<std::string> waiting;
  };

  const JobTable& jobs_;
  std::map<std::string, Group> groups_;                         // By a digest of `awaited_job_ids`.
  std::map<std::string, std::vector<std::string>> dependents_;  // Those keys, by awaited job.
};

}  // namespace muster

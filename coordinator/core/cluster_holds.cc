// Cluster: jobs that stay out of the queue, for the jobs before them or for their sweep's cap.
#include "absl/strings/str_cat.h"
#include "common/text/words.h"
#include "coordinator/core/attempt.h"
#include "coordinator/core/cluster.h"

namespace muster {

bool Cluster::Hold(const JobRecord& job) {
  for (const std::string& awaited : job.awaited_job_ids()) dependents_[awaited].insert(job.id());
  if (!job.awaited_job_ids().empty()) return true;
  if (job.sweep().max_running() == 0) return false;
  LiveSweep& sweep = sweeps_[job.sweep().id()];
  sweep.max_running = job.sweep().max_running();
  // A job keeps its turn from one attempt to the next.
  if (!job.attempts().empty()) sweep.released.insert(job.id());
  if (sweep.released.contains(job.id())) return false;
  sweep.held[job.sequence()] = job.id();
  changed_sweeps_.insert(job.sweep().id());
  return true;
}

void Cluster::ReleaseHolds(absl::Time now) {
  // In a loop, since a failure runs down a chain of any length.
  while (!ended_jobs_.empty()) {
    const JobRecord& ended = jobs_.at(*ended_jobs_.begin()).record;
    ended_jobs_.erase(ended_jobs_.begin());
    if (const auto sweep = sweeps_.find(ended.sweep().id()); sweep != sweeps_.end()) {
      sweep->second.held.erase(ended.sequence());
      sweep->second.released.erase(ended.id());
      changed_sweeps_.insert(sweep->first);
    }
    const auto dependents = dependents_.extract(ended.id());
    if (dependents.empty()) continue;
    for (const std::string& id : dependents.mapped()) {
      const auto dependent = jobs_.find(id);
      if (dependent == jobs_.end() || IsFinal(dependent->second.record)) continue;
      TakeEarlierJobsEnd(dependent->second.record, ended, now);
      Reconcile(dependent->second, now);
    }
  }
  for (const std::string& id : std::exchange(changed_sweeps_, {})) {
    LiveSweep& sweep = sweeps_.at(id);
    while (!sweep.held.empty() && std::ssize(sweep.released) < sweep.max_running) {
      const std::string next = sweep.held.extract(sweep.held.begin()).mapped();
      sweep.released.insert(next);
      Reconcile(jobs_.at(next), now);
    }
    if (sweep.released.empty()) sweeps_.erase(id);
  }
}

std::string Cluster::WhyHeld(const JobRecord& job) const {
  if (const int awaited = job.awaited_job_ids_size(); awaited > 0) {
    const JobRecord* first = FindJob(job.awaited_job_ids(0));
    return absl::StrCat("it comes after job ", job.awaited_job_ids(0),
                        first != nullptr ? " (" + first->spec().name() + ")" : "",
                        awaited > 1 ? absl::StrCat(" and ", awaited - 1, " more") : "");
  }
  const auto sweep = sweeps_.find(job.sweep().id());
  if (sweep == sweeps_.end() || !sweep->second.held.contains(job.sequence())) return "";
  return absl::StrCat("its sweep runs ", Count(sweep->second.max_running, "job"), " at a time");
}

}  // namespace muster

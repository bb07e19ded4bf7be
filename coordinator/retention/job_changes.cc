#include "coordinator/retention/job_changes.h"

namespace muster {

JobTrees JobTrees::Of(const JobRecord& job) {
  if (job.collected()) return {};
  if (IsFinal(job)) return {.lasting = TreesOf(job)};
  return {.lasting = SubmittedTreesOf(job), .changing = SavedTreesOf(job)};
}

void JobChanges::MoveInto(Batch& batch) {
  const absl::MutexLock lock(mutex_);
  for (auto& [id, trees] : batch_.jobs) batch.jobs[id] = std::move(trees);
  for (auto& [node, trees] : batch_.reported) batch.reported[node].merge(trees);
  batch_ = {};
}

void JobChanges::Committed(const Cluster& cluster, const Effects& effects, absl::Time now,
                           absl::Duration took) {
  next_.Committed(cluster, effects, now, took);
  const absl::MutexLock lock(mutex_);
  for (const JobRecord& job : effects.jobs_to_store) {
    batch_.jobs[job.id()] = JobTrees::Of(job);
    if (job.attempts().empty()) continue;
    const AttemptRecord& attempt = LastAttempt(job);
    for (int i = 0; i < attempt.parts_size(); ++i) {
      const std::string& tree = attempt.parts(i).folder_tree();
      if (!tree.empty()) batch_.reported[NodeOf(attempt, i)].insert(tree);
    }
  }
}

}  // namespace muster

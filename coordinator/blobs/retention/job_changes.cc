#include "coordinator/blobs/retention/job_changes.h"

#include "common/rpc/time.h"

namespace muster {
namespace {

void Supersede(JobTrees& known, JobTrees newer) {
  newer.was_delivered |= known.was_delivered;
  known = std::move(newer);
}

}  // namespace

JobTrees JobTrees::Of(const JobRecord& job) {
  return {.owner = job.owner(),
          .sequence = job.sequence(),
          .name = job.spec().name(),
          .sweep_id = job.sweep().id(),
          .trees = TreesOf(job),
          .end_time = IsFinal(job) ? FromProto(job.end_time()) : absl::InfiniteFuture(),
          .is_collected = job.collected()};
}

void JobChanges::NoteDelivered(const JobRecord& job) {
  if (job.collected()) return;  // In the same commit.
  JobTrees trees = JobTrees::Of(job);
  trees.was_delivered = true;
  const absl::MutexLock lock(mutex_);
  batch_.jobs[job.id()] = std::move(trees);
}

void JobChanges::NoteCollected(const JobRecord& job, bool is_on_request) {
  JobTrees trees = JobTrees::Of(job);
  trees.is_on_request = is_on_request;
  const absl::MutexLock lock(mutex_);
  Supersede(batch_.jobs[job.id()], std::move(trees));
  if (is_on_request) is_urgent_ = true;
}

void JobChanges::AskForRecount() {
  const absl::MutexLock lock(mutex_);
  batch_.wants_recount = true;
  is_urgent_ = true;
}

void JobChanges::MoveInto(Batch& batch) {
  const absl::MutexLock lock(mutex_);
  for (auto& [id, trees] : batch_.jobs) Supersede(batch.jobs[id], std::move(trees));
  for (auto& [node, trees] : batch_.reported) batch.reported[node].merge(trees);
  batch.wants_recount |= batch_.wants_recount;
  batch_ = {};
}

void JobChanges::Committed(const Cluster& cluster, const Effects& effects, absl::Time now,
                           absl::Duration took) {
  next_.Committed(cluster, effects, now, took);
  const absl::MutexLock lock(mutex_);
  for (const JobRecord& job : effects.jobs_to_store) {
    Supersede(batch_.jobs[job.id()], JobTrees::Of(job));
    if (job.attempts().empty()) continue;
    const AttemptRecord& attempt = LastAttempt(job);
    for (int i = 0; i < attempt.parts_size(); ++i) {
      const std::string& tree = attempt.parts(i).folder_tree();
      if (!tree.empty()) batch_.reported[NodeOf(attempt, i)].insert(tree);
    }
  }
}

}  // namespace muster

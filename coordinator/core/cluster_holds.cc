// Cluster: jobs that stay out of the queue, for the jobs before them, for their sweep's cap, for
// their `checkpoint_dir`, or to back off.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/files/digest.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/core/accounting.h"
#include "coordinator/core/cluster.h"
#include "coordinator/core/ticket.h"
#include "coordinator/core/verdict.h"

namespace muster {
namespace {

std::string PrerequisitesKey(const JobRecord& job) {
  return DigestOf(absl::StrJoin(job.awaited_job_ids(), " "));
}

// One user's jobs with one absolute `checkpoint_dir` take turns, as if they were a sweep with a cap
// of one. Another user, who may not even write there, cannot hold them up. Empty for other jobs.
std::string CheckpointDirKey(const JobRecord& job) {
  const std::string& folder = job.spec().checkpoint_dir();
  return folder.starts_with('/') ? absl::StrCat(folder, "\n", job.owner()) : "";
}

// A job that would start over gives its silent nodes time to come back with its ranks.
absl::Duration PatienceWithLostNodes(const JobRecord& job) {
  constexpr absl::Duration kLongest = absl::Minutes(10);
  if (!CanBeReadopted(job) || Resumes(job)) return absl::ZeroDuration();
  const AttemptRecord& attempt = LastAttempt(job);
  const absl::Duration ran = FromProto(attempt.end_time()) - FromProto(attempt.run_time());
  // Less than a minute's work is not worth a wait.
  return ran < absl::Minutes(1) ? absl::ZeroDuration() : std::min(ran / 10, kLongest);
}

}  // namespace

bool Cluster::BacksOff(LiveJob& job, absl::Time now) {
  if (job.record.attempts().empty()) return false;
  if (!job.not_before) {
    const absl::Time ended = FromProto(LastAttempt(job.record).end_time());
    job.not_before =
        std::min(ended, now) + BackoffOf(job.record) + PatienceWithLostNodes(job.record);
  }
  if (*job.not_before <= now) return false;
  backoffs_.emplace(*job.not_before, job.record.id());
  return true;
}

void Cluster::AwaitEarlierJobs(const JobRecord& job) {
  const auto [entry, is_new] = prerequisites_.try_emplace(PrerequisitesKey(job));
  entry->second.waiting.insert(job.id());
  if (!is_new) return;
  for (const std::string& id : job.awaited_job_ids()) {
    // Any other has succeeded, since its failure would have ended this job in the same commit.
    if (const JobRecord* earlier = FindJob(id)) {
      entry->second.awaited[earlier->sequence()] = id;
      dependents_[id].push_back(entry->first);
    }
  }
}

void Cluster::TellDependents(const JobRecord& ended, absl::Time now) {
  const auto keys = dependents_.extract(ended.id());
  if (keys.empty()) return;
  for (const std::string& key : keys.mapped()) {
    const auto entry = prerequisites_.find(key);
    if (entry == prerequisites_.end()) continue;
    entry->second.awaited.erase(ended.sequence());
    if (ended.state() == records::JOB_STATE_SUCCEEDED && !entry->second.awaited.empty()) continue;
    const auto settled = prerequisites_.extract(entry);
    for (const std::string& id : settled.mapped().waiting) {
      const auto dependent = jobs_.find(id);
      if (dependent == jobs_.end() || IsFinal(dependent->second.record)) continue;
      TakeEarlierJobsEnd(dependent->second.record, ended, now);
      Reconcile(dependent->second, now);
    }
  }
}

bool Cluster::Hold(const JobRecord& job) {
  if (!job.awaited_job_ids().empty()) {
    AwaitEarlierJobs(job);
    return true;
  }
  const auto awaits_turn = [&](const std::string& key, int max_running) {
    if (key.empty() || max_running == 0) return false;
    LiveSweep& sweep = sweeps_[key];
    sweep.max_running = max_running;
    // A job keeps its turn from one attempt to the next.
    if (!job.attempts().empty()) sweep.released.insert(job.id());
    if (sweep.released.contains(job.id())) return false;
    sweep.held[job.sequence()] = job.id();
    changed_sweeps_.insert(key);
    return true;
  };
  // Always in this order, so that no two jobs wait for each other.
  return awaits_turn(job.sweep().id(), job.sweep().max_running()) ||
         awaits_turn(CheckpointDirKey(job), 1);
}

void Cluster::ReleaseHolds(absl::Time now) {
  while (!backoffs_.empty() && backoffs_.begin()->first <= now) {
    const auto job = jobs_.find(backoffs_.begin()->second);
    backoffs_.erase(backoffs_.begin());
    if (job != jobs_.end() && !IsFinal(job->second.record)) Reconcile(job->second, now);
  }
  // In a loop, since a failure runs down a chain of any length.
  while (!ended_jobs_.empty()) {
    const JobRecord& ended = jobs_.at(*ended_jobs_.begin()).record;
    ended_jobs_.erase(ended_jobs_.begin());
    for (const std::string& key : {ended.sweep().id(), CheckpointDirKey(ended)}) {
      const auto sweep = sweeps_.find(key);
      if (sweep == sweeps_.end()) continue;
      sweep->second.held.erase(ended.sequence());
      sweep->second.released.erase(ended.id());
      changed_sweeps_.insert(sweep->first);
    }
    TellDependents(ended, now);
  }
  // A job that its sweep releases may go on to wait for its folder.
  while (!changed_sweeps_.empty()) {
    const std::string id = changed_sweeps_.extract(changed_sweeps_.begin()).value();
    LiveSweep& sweep = sweeps_.at(id);
    while (!sweep.held.empty() && std::ssize(sweep.released) < sweep.max_running) {
      const std::string next = sweep.held.extract(sweep.held.begin()).mapped();
      sweep.released.insert(next);
      Reconcile(jobs_.at(next), now);
    }
    if (sweep.released.empty()) sweeps_.erase(id);
  }
}

std::optional<v1::Explanation> Cluster::WhyHeld(const JobRecord& job) const {
  v1::Explanation hold;
  const auto sweep = sweeps_.find(job.sweep().id());
  const auto folder = sweeps_.find(CheckpointDirKey(job));
  const auto live = jobs_.find(job.id());
  if (!job.awaited_job_ids().empty()) {
    // A job that is only being planned has no entry, and awaits all that it names.
    const auto known = prerequisites_.find(PrerequisitesKey(job));
    const auto* left = known != prerequisites_.end() ? &known->second.awaited : nullptr;
    const int64_t awaited = left != nullptr ? std::ssize(*left) : job.awaited_job_ids_size();
    const std::string& id = left != nullptr ? left->begin()->second : job.awaited_job_ids(0);
    const JobRecord* first = FindJob(id);
    hold.set_wait("after");
    hold.set_summary(absl::StrCat("it comes after job ", id,
                                  first != nullptr ? " (" + first->spec().name() + ")" : "",
                                  awaited > 1 ? absl::StrCat(" and ", awaited - 1, " more") : ""));
  } else if (sweep != sweeps_.end() && sweep->second.held.contains(job.sequence())) {
    hold.set_wait("sweep");
    hold.set_summary(
        absl::StrCat("its sweep runs ", Count(sweep->second.max_running, "job"), " at a time"));
  } else if (folder != sweeps_.end() && !folder->second.released.empty() &&
             !folder->second.released.contains(job.id())) {
    hold.set_wait("after");
    hold.set_summary(absl::StrCat("job ", *folder->second.released.begin(),
                                  " has the same `checkpoint_dir`, so it comes after that one; to "
                                  "run beside it, give it a folder of its own"));
  } else if (live != jobs_.end() && !IsRunning(job) && live->second.not_before > now_) {
    hold.set_wait("backoff");
    const absl::Duration backoff = BackoffOf(job);
    hold.set_summary(
        backoff > absl::ZeroDuration()
            ? absl::StrCat("it keeps failing at once, so it waits ", FormatElapsed(backoff),
                           " before it restarts")
            : "it would start over elsewhere, so it gives its lost nodes time to come back");
    *hold.mutable_estimated_start() = ToProto(*live->second.not_before);
  } else {
    return std::nullopt;
  }
  return hold;
}

}  // namespace muster

#include "coordinator/core/holds/holds.h"

#include "absl/strings/str_cat.h"
#include "common/jobs/wait.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/core/jobs/accounting.h"
#include "coordinator/core/jobs/verdict.h"
#include "coordinator/core/scheduling/job_info.h"

namespace muster {
namespace {

// Empty unless the job is in a sweep with a limit.
std::string SweepGroup(const JobRecord& job) {
  return job.sweep().max_running() > 0 ? job.sweep().id() : "";
}

// One user's jobs with one absolute `checkpoint_dir` run one at a time. Another user, who may not
// even write there, cannot hold them up. Empty for other jobs.
std::string CheckpointDirGroup(const JobRecord& job) {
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

v1::Explanation HoldFor(Wait wait, std::string_view summary) {
  v1::Explanation hold;
  hold.set_wait(Name(wait));
  hold.set_summary(summary);
  return hold;
}

}  // namespace

bool Holds::Update(const JobRecord& job, absl::Time now) {
  if (!IsPending(job)) backoff_ends_.erase(job.id());
  if (IsFinal(job)) {
    ended_.insert(job.id());
    return false;
  }
  // Always in this order, so that no two jobs wait for each other.
  return dependencies_.Blocks(job) ||
         sweeps_.Blocks(SweepGroup(job), job.sweep().max_running(), job) ||
         checkpoint_dirs_.Blocks(CheckpointDirGroup(job), 1, job) || BacksOff(job, now);
}

bool Holds::BacksOff(const JobRecord& job, absl::Time now) {
  if (!IsPending(job) || job.attempts().empty()) return false;
  const absl::Time ended = std::min(FromProto(LastAttempt(job).end_time()), now);
  const absl::Time due = ended + BackoffOf(job) + PatienceWithLostNodes(job);
  const absl::Time end = backoff_ends_.try_emplace(job.id(), due).first->second;
  if (end > now) timers_.emplace(end, job.id());
  return end > now;
}

void Holds::Release(absl::Time now, Reconciler reconcile) {
  while (!timers_.empty() && timers_.begin()->first <= now) {
    LiveJob* job = jobs_.Find(timers_.extract(timers_.begin()).value().second);
    if (job != nullptr && !IsFinal(job->record)) reconcile(*job);
  }
  // In a loop, since a failure runs down a chain of any length.
  while (!ended_.empty()) {
    const JobRecord& ended = jobs_.At(ended_.extract(ended_.begin()).value()).record;
    sweeps_.Remove(SweepGroup(ended), ended);
    checkpoint_dirs_.Remove(CheckpointDirGroup(ended), ended);
    for (const std::string& id : dependencies_.TakeEnd(ended)) {
      LiveJob* dependent = jobs_.Find(id);
      if (dependent == nullptr || IsFinal(dependent->record)) continue;
      TakeEarlierJobsEnd(dependent->record, ended, now);
      reconcile(*dependent);
    }
  }
  // A job that its sweep admits may go on to wait for its folder.
  for (;;) {
    std::optional<std::string> id = checkpoint_dirs_.AdmitNext();
    if (!id) id = sweeps_.AdmitNext();
    if (!id) return;
    reconcile(jobs_.At(*id));
  }
}

std::optional<v1::Explanation> Holds::Explain(const JobRecord& job, absl::Time now) const {
  if (!job.awaited_job_ids().empty()) return HoldFor(Wait::kAfter, dependencies_.Describe(job));
  if (sweeps_.IsWaiting(SweepGroup(job), job)) {
    return HoldFor(
        Wait::kSweep,
        absl::StrCat("its sweep runs ", Count(job.sweep().max_running(), "job"), " at a time"));
  }
  if (const auto other = checkpoint_dirs_.AdmittedInstead(CheckpointDirGroup(job), job)) {
    return HoldFor(Wait::kAfter,
                   absl::StrCat("job ", *other,
                                " has the same `checkpoint_dir`, so it comes after that "
                                "one; to run beside it, give it a folder of its own"));
  }
  const auto end = backoff_ends_.find(job.id());
  if (end == backoff_ends_.end() || end->second <= now) return std::nullopt;
  const absl::Duration backoff = BackoffOf(job);
  v1::Explanation hold =
      HoldFor(Wait::kBackoff,
              backoff > absl::ZeroDuration()
                  ? absl::StrCat("it keeps failing at once, so it waits ", FormatElapsed(backoff),
                                 " before it restarts")
                  : "it would start over elsewhere, so it gives its lost nodes time to come back");
  *hold.mutable_estimated_start() = ToProto(end->second);
  return hold;
}

}  // namespace muster

#include "coordinator/core/jobs/verdict.h"

#include "absl/strings/str_cat.h"
#include "common/jobs/findings.h"
#include "common/rpc/time.h"
#include "coordinator/core/jobs/buckets.h"
#include "coordinator/core/jobs/diagnosis.h"
#include "coordinator/core/jobs/job_folder.h"
#include "coordinator/core/jobs/rescue.h"

namespace muster {
namespace {

// Interruptions are not the job's fault, but its record must not grow for ever.
constexpr int kMaxAttempts = 2000;
constexpr int kTimeLimitExitCode = 124;

records::Outcome DecideOutcome(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  if (attempt.overflowed()) return records::OUTCOME_OVERFLOWED;
  if (attempt.has_finding()) return records::OUTCOME_REQUEUED;
  if (attempt.has_failure() && !attempt.failure().interrupted()) return records::OUTCOME_FAILED;
  if (!attempt.has_failure() && std::ranges::none_of(attempt.parts(), &PartRecord::signalled)) {
    return records::OUTCOME_SUCCEEDED;
  }
  if (job.timed_out()) return records::OUTCOME_FAILED;
  if (job.stop_requested()) return records::OUTCOME_STOPPED;
  return attempt.displaced() != records::OUTCOME_UNSPECIFIED ? attempt.displaced()
                                                             : records::OUTCOME_INTERRUPTED;
}

int StoppedExitCode(const AttemptRecord& attempt) {
  const auto part = std::ranges::find_if(attempt.parts(), &PartRecord::signalled_exit_code);
  return part != attempt.parts().end() ? part->signalled_exit_code() : 1;
}

// By a checkpoint that was announced after the signal; or, in a job that announces none, by having
// saved in its folder and exited in good order.
bool SavedOnSignal(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  if (!attempt.has_stop_time() || attempt.has_failure()) return false;
  if (!job.checkpoints().committed().empty()) {
    return attempt.has_checkpoint_time() &&
           FromProto(attempt.checkpoint_time()) >= FromProto(attempt.stop_time());
  }
  return std::ranges::any_of(attempt.parts(), &PartRecord::has_last_save) &&
         std::ranges::none_of(attempt.parts(), [](const PartRecord& part) {
           return part.abandoned() || part.signalled_exit_code() != 0;
         });
}

// Sets the attempt's reason, and returns the exit code for a job that ends with it.
int ExplainEnd(JobRecord& job) {
  AttemptRecord& attempt = LastAttempt(job);
  if (attempt.outcome() == attempt.displaced()) {
    attempt.set_reason(attempt.displaced_reason());
  } else if (const v1::Finding& found = attempt.finding(); IsUnsuited(attempt)) {
    if (found.action().empty())
      attempt.mutable_root_cause()->set_next_step(AdviceOn(job.spec(), found));
    attempt.set_reason(absl::StrCat(attempt.root_cause().message(), "; ", found.action(),
                                    attempt.root_cause().next_step()));
  } else if (!attempt.has_failure()) {
    attempt.set_reason(attempt.root_cause().message());
    return kTimeLimitExitCode;
  } else if (const auto cause = RootCauseOf(attempt);
             cause && KindOf(*cause) == CauseKind::kEarlyExit) {
    attempt.set_reason(absl::StrCat("on ", cause->node(), ", ", cause->message()));
  } else {
    attempt.set_reason(attempt.failure().message());
  }
  return std::max(attempt.failure().exit_code(), 1);
}

// No attempt follows a failed export, since it would only do the same work again.
void EndAfterSuccess(JobRecord& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  attempt.clear_root_cause();  // It finished before the signal for its time limit came.
  const std::optional<v1::RootCause> cause = FailureOfExport(job);
  if (!cause) return EndJob(job, records::JOB_STATE_SUCCEEDED, 0, "", now);
  const bool was_stopped = job.stop_requested();
  attempt.set_outcome(was_stopped ? records::OUTCOME_STOPPED : records::OUTCOME_FAILED);
  attempt.set_reason(cause->message());
  *attempt.mutable_root_cause() = *cause;
  EndJob(job, was_stopped ? records::JOB_STATE_STOPPED : records::JOB_STATE_FAILED, 1,
         attempt.reason(), now);
}

}  // namespace

void EndJob(JobRecord& job, records::JobState state, int exit_code, const std::string& reason,
            absl::Time now) {
  job.set_state(state);
  job.set_exit_code(exit_code);
  job.set_end_reason(reason);
  *job.mutable_end_time() = ToProto(now);
}

bool CanBeReadopted(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  return IsPending(job) && attempt.failure().interrupted() && attempt.stall().empty() &&
         std::ranges::all_of(attempt.parts(), [](const PartRecord& part) {
           return part.lost() && part.phase() == v1::ATTEMPT_PHASE_RUNNING;
         });
}

void Readopt(JobRecord& job) {
  job.set_state(records::JOB_STATE_RUNNING);
  AttemptRecord& attempt = LastAttempt(job);
  attempt.clear_outcome();
  attempt.clear_reason();
  attempt.clear_failure();
  attempt.clear_root_cause();
  attempt.clear_stop();
  attempt.clear_stop_time();
  attempt.clear_free_time();
  attempt.clear_end_time();
  for (PartRecord& part : *attempt.mutable_parts()) {
    part.clear_abandoned();
    part.clear_lost();
    part.clear_signalled();
    part.clear_has_unstored_files();
  }
}

bool RuleOutReadoption(JobRecord& job) {
  AttemptRecord& attempt = LastAttempt(job);
  if (attempt.stop() == v1::STOP_MODE_UNSPECIFIED ||
      std::ranges::none_of(attempt.parts(), &PartRecord::lost)) {
    return false;
  }
  for (PartRecord& part : *attempt.mutable_parts()) part.clear_lost();
  return true;
}

bool MayTryAgain(const JobRecord& job) {
  int64_t failures =
      std::ranges::count(job.attempts(), records::OUTCOME_FAILED, &AttemptRecord::outcome);
  if (LastAttempt(job).outcome() == records::OUTCOME_UNSPECIFIED &&
      DecideOutcome(job) == records::OUTCOME_FAILED) {
    ++failures;
  }
  return !job.stop_requested() && !job.timed_out() && !job.input_changed() &&
         failures <= job.spec().restarts() && job.attempts_size() < kMaxAttempts;
}

void TakeEarlierJobsEnd(JobRecord& job, const JobRecord& earlier, absl::Time now) {
  job.clear_awaited_job_ids();
  if (earlier.state() == records::JOB_STATE_SUCCEEDED) return;
  const bool was_stopped = earlier.state() == records::JOB_STATE_STOPPED;
  EndJob(job, records::JOB_STATE_FAILED, 1,
         absl::StrCat("it never started, because job ", earlier.id(), " (", earlier.spec().name(),
                      ") ", was_stopped ? "was stopped" : "failed"),
         now);
}

bool JudgeIfComplete(JobRecord& job, CouldRun could_run, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  if (!AllReached(attempt, v1::ATTEMPT_PHASE_SAVED) || !attempt.pending_checkpoints().empty()) {
    return false;
  }
  if (DecideOutcome(job) == records::OUTCOME_SUCCEEDED && AwaitExport(job)) return false;
  attempt.set_saved_on_signal(SavedOnSignal(job));
  KeepLastSnapshot(job, now);
  CommitRescue(job, now);
  attempt.clear_resume();
  *attempt.mutable_end_time() = ToProto(now);
  attempt.set_outcome(DecideOutcome(job));
  if (attempt.outcome() == records::OUTCOME_SUCCEEDED) {
    EndAfterSuccess(job, now);
    return true;
  }
  if (attempt.outcome() == records::OUTCOME_STOPPED) {
    attempt.set_reason(attempt.stop() == v1::STOP_MODE_KILL ? "killed on request"
                                                            : "stopped on request");
    EndJob(job, records::JOB_STATE_STOPPED, StoppedExitCode(attempt), attempt.reason(), now);
    return true;
  }
  if (attempt.overflowed()) attempt.mutable_finding()->set_kind(finding::kOverflow);
  const bool is_suited =
      !IsUnsuited(attempt) || Adapt(*job.mutable_spec(), *attempt.mutable_finding(), could_run);
  if (!is_suited && !attempt.overflowed()) attempt.set_outcome(records::OUTCOME_FAILED);
  const int exit_code = ExplainEnd(job);
  // The reason tells it, and a root cause would read as if the job had failed.
  if (attempt.outcome() == records::OUTCOME_REQUEUED) attempt.clear_root_cause();
  if (is_suited && MayTryAgain(job)) {
    job.set_state(records::JOB_STATE_PENDING);
  } else {
    EndJob(job, records::JOB_STATE_FAILED, exit_code, attempt.reason(), now);
  }
  return true;
}

}  // namespace muster

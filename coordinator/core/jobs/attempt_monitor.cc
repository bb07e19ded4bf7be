#include "coordinator/core/jobs/attempt_monitor.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/jobs/checkpoints.h"

namespace muster {
namespace {

constexpr absl::Duration kExaminationTime = absl::Seconds(10);
// Ranks seldom finish further apart than this unless the others wait in vain.
constexpr absl::Duration kFinishingSpread = absl::Seconds(15);

bool IsMeantToRun(const JobRecord& job) {
  return LastAttempt(job).stop() == v1::STOP_MODE_UNSPECIFIED && HoldsDevices(job);
}

}  // namespace

JobChange AttemptMonitor::TakeReport(JobRecord& job, int node_index,
                                     const v1::AttemptReport& report, const std::string& objection,
                                     absl::Time now) {
  JobChange change = JobChange::kNone;
  if (report.has_progress()) change = TakeProgress(job, node_index, report.progress(), now);
  const std::string activity = Printable(report.activity().substr(0, 200));
  if (std::exchange(activities_[node_index], activity) != activity) change = JobChange::kTelemetry;
  std::optional<v1::AttemptReport> amended;
  if (!objection.empty()) amended.emplace(report).mutable_failure()->set_message(objection);
  ranks_.Take(node_index, report);
  if (ranks_.copies() && !report.has_finding()) {
    *amended.emplace(report).mutable_finding() = *ranks_.copies();
  }
  change = std::max(change, ApplyReport(job, node_index, amended ? *amended : report, now));
  const bool may_hang =
      report.liveness() == v1::LIVENESS_STALLED || !report.stall().empty() || report.examined();
  return may_hang && JudgeHang(job, now) ? JobChange::kAssignments : change;
}

JobChange AttemptMonitor::TakeProgress(JobRecord& job, int node_index, const v1::Progress& progress,
                                       absl::Time now) {
  if (node_index != 0 && progress.step() <= job.progress().step()) return JobChange::kNone;
  // A new attempt tells its precision long before its first step.
  if (progress.step() == 0 && progress.total_steps() == 0 && progress.metrics().empty()) {
    job.mutable_progress()->set_precision(progress.precision());
    return JobChange::kTelemetry;
  }
  *job.mutable_progress() = progress;
  AttemptRecord& attempt = LastAttempt(job);
  const bool is_early_step =
      saw_start_ && !attempt.has_first_step_time() && progress.step() > first_step_;
  if (is_early_step && first_step_ == 0) {
    first_step_ = progress.step();
    first_step_at_ = now;
  } else if (is_early_step) {
    // The work before the first report is taken to have lasted as long as that before the second.
    const absl::Time began = first_step_at_ - (now - first_step_at_);
    *attempt.mutable_first_step_time() = ToProto(std::max(began, FromProto(attempt.run_time())));
  }
  return JobChange::kTelemetry;
}

JobChange AttemptMonitor::Tick(JobRecord& job, absl::Time now) {
  if (!IsMeantToRun(job)) return JobChange::kNone;
  AttemptRecord& attempt = LastAttempt(job);
  if (!attempt.stall().empty() && JudgeHang(job, now)) return JobChange::kAssignments;
  const bool has_new_straggler = ranks_.UpdateStraggler(attempt);
  return WarnOfEarlyExit(attempt, now) || has_new_straggler ? JobChange::kRecord : JobChange::kNone;
}

bool AttemptMonitor::JudgeHang(JobRecord& job, absl::Time now) {
  if (!IsMeantToRun(job)) return false;
  AttemptRecord& attempt = LastAttempt(job);
  if (attempt.stall().empty()) {
    attempt.set_stall(ranks_.Stall(attempt));
    return !attempt.stall().empty();
  }
  if (!examined_since_) examined_since_ = now;
  if (!ranks_.IsExamined(attempt) && now - *examined_since_ < kExaminationTime) return false;
  KillFor(attempt, ranks_.CauseOfHang(attempt), now);
  return true;
}

bool AttemptMonitor::WarnOfEarlyExit(AttemptRecord& attempt, absl::Time now) {
  if (!attempt.has_finished_rank()) return false;
  if (!early_exit_due_) early_exit_due_ = now + kFinishingSpread;
  if (now < *early_exit_due_) return false;
  early_exit_due_ = absl::InfiniteFuture();
  return AddWarning(attempt, absl::StrCat("rank ", attempt.finished_rank(),
                                          " exited with code 0 while the others run on; if they "
                                          "wait for it, that is why the job hangs"));
}

std::string AttemptMonitor::Activity(const JobRecord& job) const {
  for (const auto& [node_index, activity] : activities_) {
    if (activity.empty() || LastAttempt(job).parts(node_index).abandoned()) continue;
    return absl::StrCat(NodeOf(LastAttempt(job), node_index), " is ", activity);
  }
  return "";
}

}  // namespace muster

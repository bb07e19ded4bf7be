// Cluster: what nodes report of running attempts, and what follows when they stop getting on.
#include "absl/strings/str_cat.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/attempt.h"
#include "coordinator/core/checkpoints.h"
#include "coordinator/core/cluster.h"
#include "coordinator/core/software.h"

namespace muster {
namespace {

constexpr absl::Duration kExaminationTime = absl::Seconds(10);
// Ranks seldom finish further apart than this unless the others wait in vain.
constexpr absl::Duration kFinishingSpread = absl::Seconds(15);

}  // namespace

// Progress is telemetry: watchers see it, but it is stored only along with a real change.
void Cluster::TakeProgress(LiveJob& job, int node_index, const v1::Progress& progress,
                           absl::Time now) {
  if (node_index != 0 && progress.step() <= job.record.progress().step()) return;
  v1::Progress& shown = *job.record.mutable_progress();
  jobs_to_announce_.insert(job.record.id());
  // A new attempt tells its precision long before its first step.
  if (progress.step() == 0 && progress.total_steps() == 0 && progress.metrics().empty()) {
    return shown.set_precision(progress.precision());
  }
  shown = progress;
  LiveAttempt& live = job.attempt;
  AttemptRecord& attempt = LastAttempt(job.record);
  if (!live.is_timed || attempt.has_first_step_time() || progress.step() <= live.first_step) return;
  if (live.first_step == 0) {
    live.first_step = progress.step();
    live.first_step_at = now;
    return;
  }
  // The work before the first report is taken to have lasted as long as that before the second.
  const absl::Time began = live.first_step_at - (now - live.first_step_at);
  *attempt.mutable_first_step_time() = ToProto(std::max(began, FromProto(attempt.run_time())));
}

void Cluster::TakeAttemptReport(LiveJob& job, int node_index, const v1::AttemptReport& report,
                                absl::Time now) {
  LiveAttempt& live = job.attempt;
  if (report.has_progress()) TakeProgress(job, node_index, report.progress(), now);
  if (std::exchange(live.saving_bytes[node_index], report.saving_bytes()) !=
      report.saving_bytes()) {
    job.last_activity = now;
  }
  const std::string activity = Printable(report.activity().substr(0, 200));
  if (std::exchange(live.activities[node_index], activity) != activity) {
    jobs_to_announce_.insert(job.record.id());
  }
  std::optional<v1::AttemptReport> amended;
  if (const std::string objection = JudgePython(job.record, node_index, report);
      !objection.empty()) {
    amended.emplace(report).mutable_failure()->set_message(objection);
  }
  live.ranks.Take(node_index, report);
  if (live.ranks.copies() && !report.has_finding()) {
    *amended.emplace(report).mutable_finding() = *live.ranks.copies();
  }
  const v1::Resumption resumption = LastAttempt(job.record).resumption();
  const ReportEffects effects =
      ApplyReport(job.record, node_index, amended ? *amended : report, now);
  const bool has_news =
      report.liveness() == v1::LIVENESS_STALLED || !report.stall().empty() || report.examined();
  if ((has_news && JudgeHang(job, now)) || effects.all_nodes_affected ||
      LastAttempt(job.record).resumption() != resumption ||
      (effects.record_changed && !HoldsDevices(job.record))) {
    Reconcile(job, now);
  } else if (effects.record_changed) {
    job.last_activity = now;
    jobs_to_store_.insert(job.record.id());
  }
}

std::string Cluster::JudgePython(const JobRecord& job, int node_index,
                                 const v1::AttemptReport& report) const {
  const AttemptRecord& attempt = LastAttempt(job);
  if (!report.has_python() || attempt.started()) return "";
  const v1::NodeShare& share = attempt.placement().nodes(node_index);
  const LiveNode& node = nodes_.at(share.node());
  scheduler::ClassId device = node.idle.cpu_class;
  for (int i = 0; i < std::ssize(node.idle.gpus); ++i) {
    const bool is_used =
        std::ranges::count(share.device_ids(), node.record.node().devices(i).id()) > 0;
    if (is_used) device = node.idle.gpus[i].device_class;
  }
  return ObjectionToPython(job.spec(), report.python(), *node.idle.software,
                           fleet_.device_class(device));
}

std::string Cluster::ActivityOf(const JobRecord& job) const {
  const auto live = jobs_.find(job.id());
  if (live == jobs_.end() || !IsRunning(job)) return "";
  for (const auto& [node_index, activity] : live->second.attempt.activities) {
    if (!activity.empty())
      return absl::StrCat(NodeOf(LastAttempt(job), node_index), " is ", activity);
  }
  return "";
}

bool Cluster::JudgeHang(LiveJob& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job.record);
  if (attempt.stop() != v1::STOP_MODE_UNSPECIFIED || !HoldsDevices(job.record)) return false;
  if (attempt.stall().empty()) {
    attempt.set_stall(job.attempt.ranks.Stall(attempt));
    return !attempt.stall().empty();
  }
  if (!job.attempt.examined_since) job.attempt.examined_since = now;
  if (!job.attempt.ranks.IsExamined(attempt) &&
      now - *job.attempt.examined_since < kExaminationTime) {
    return false;
  }
  KillFor(attempt, job.attempt.ranks.CauseOfHang(attempt), now);
  return true;
}

void Cluster::WatchRanks(LiveJob& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job.record);
  if (attempt.stop() != v1::STOP_MODE_UNSPECIFIED || !HoldsDevices(job.record)) return;
  if (!attempt.stall().empty() && JudgeHang(job, now)) return Reconcile(job, now);
  if (job.attempt.ranks.UpdateStraggler(attempt)) jobs_to_store_.insert(job.record.id());
  if (!attempt.has_finished_rank()) return;
  absl::Time& due = job.attempt.early_exit_due;
  if (due == absl::InfinitePast()) due = now + kFinishingSpread;
  if (now < due) return;
  due = absl::InfiniteFuture();
  AddWarning(attempt, absl::StrCat("rank ", attempt.finished_rank(),
                                   " exited with code 0 while the others run on; if they wait for "
                                   "it, that is why the job hangs"));
  jobs_to_store_.insert(job.record.id());
}

}  // namespace muster

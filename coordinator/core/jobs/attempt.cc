#include "coordinator/core/jobs/attempt.h"

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/jobs/bucket_url.h"
#include "common/jobs/findings.h"
#include "common/jobs/root_cause.h"
#include "common/os/network.h"
#include "common/precision/precision.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/jobs/buckets.h"
#include "coordinator/core/jobs/checkpoints.h"
#include "coordinator/core/jobs/diagnosis.h"
#include "coordinator/core/jobs/job_folder.h"
#include "coordinator/core/jobs/rescue.h"
#include "coordinator/core/jobs/verdict.h"
#include "coordinator/core/scheduling/software.h"
#include "coordinator/core/spec/keys.h"

namespace muster {
namespace {

// Older attempts lose their tracebacks, so that the record stays small.
constexpr int kOutputsKept = 10;

bool RaiseStop(AttemptRecord& attempt, v1::StopMode mode, absl::Time now) {
  if (mode <= attempt.stop()) return false;
  if (!attempt.has_stop_time()) *attempt.mutable_stop_time() = ToProto(now);
  attempt.set_stop(mode);
  return true;
}

// The first failure stands, since later ones follow from it; but the loss of a node outranks the
// crashes that it causes before it is noticed. Returns whether anything changed.
bool RecordFailure(AttemptRecord& attempt, int node_index, const v1::Failure& failure,
                   std::string_view in_short, absl::Time now) {
  const bool is_first = attempt.stop() == v1::STOP_MODE_UNSPECIFIED;
  const bool outranks = attempt.has_failure() && failure.interrupted() &&
                        !attempt.failure().interrupted() && !IsUnsuited(attempt);
  if (!is_first && !outranks) return false;
  if (is_first) attempt.clear_stall();
  *attempt.mutable_failure() = failure;
  const bool has_run = attempt.parts(node_index).phase() >= v1::ATTEMPT_PHASE_RUNNING;
  const CauseKind kind = failure.interrupted() ? CauseKind::kNode
                         : has_run             ? CauseKind::kExit
                                               : CauseKind::kStart;
  v1::RootCause& cause = *attempt.mutable_root_cause() = MakeCause(kind, in_short);
  cause.set_node(NodeOf(attempt, node_index));
  RaiseStop(attempt, v1::STOP_MODE_TERMINATE, now);
  return true;
}

bool RecordInterruption(AttemptRecord& attempt, int node_index, std::string_view what,
                        absl::Time now) {
  v1::Failure failure;
  failure.set_message(absl::StrCat("node ", NodeOf(attempt, node_index), " ", what));
  failure.set_exit_code(1);
  failure.set_interrupted(true);
  return RecordFailure(attempt, node_index, failure, failure.message(), now);
}

bool ApplyEnding(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report,
                 absl::Time now) {
  if (report.has_failure()) {
    v1::Failure failure = report.failure();
    const std::string told = Printable(failure.message().substr(0, 1000));
    failure.set_message(absl::StrCat("on ", NodeOf(attempt, node_index), ", ", told));
    return RecordFailure(attempt, node_index, failure, told, now);
  }
  // Ranks that were signalled unasked belong to an agent that is shutting down.
  return report.signalled() && attempt.stop() == v1::STOP_MODE_UNSPECIFIED &&
         RecordInterruption(attempt, node_index, "was shut down", now);
}

// The ranks are killed, since whatever they would save from here on is spoilt. A finding outranks
// the failures that come with it.
bool ApplyFinding(JobRecord& job, const v1::AttemptReport& report, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  if (IsUnsuited(attempt)) return false;
  v1::Finding found;
  if (report.has_finding()) {
    found.set_kind(report.finding().kind());
    found.set_evidence(Printable(report.finding().evidence().substr(0, 1000)));
  } else if (report.overflow() && attempt.placement().precision() == Name(Precision::kFp16)) {
    found.set_kind(finding::kOverflow);
    found.set_evidence("fp16 overflowed");
  }
  if (found.kind() == finding::kOverflow) {
    job.set_fp16_overflowed(true);
    attempt.set_overflowed(true);
  } else if (job.stop_requested() || job.timed_out() ||
             !(finding::IsAboutPrecision(found.kind()) || finding::IsAboutLaunch(found.kind()))) {
    return false;
  }
  found.set_job_id(job.id());
  KillFor(attempt, MakeCause(finding::CauseOf(found.kind()), found.evidence()), now);
  *attempt.mutable_finding() = std::move(found);
  return true;
}

bool ApplyLauncherRestarts(JobRecord& job, const v1::AttemptReport& report) {
  const int restarts = std::min(report.launcher_restarts(), MaxRestarts());
  if (restarts <= job.spec().restarts()) return false;
  job.mutable_spec()->set_restarts(restarts);
  return true;
}

bool ApplyFinishedRanks(AttemptRecord& attempt, const v1::AttemptReport& report) {
  const auto finished = std::ranges::find_if(report.ranks(), &v1::RankReport::finished);
  if (attempt.has_finished_rank() || finished == report.ranks().end()) return false;
  attempt.set_finished_rank(finished->rank());
  return true;
}

// Ranks that have finished are no success until what they wrote is stored.
bool RecordUnstored(AttemptRecord& attempt, int node_index, std::string_view why, absl::Time now) {
  attempt.mutable_parts(node_index)->set_has_unstored_files(true);
  attempt.mutable_parts(node_index)->set_signalled(true);
  const std::string what = absl::StrCat("the job's files could not all be stored: ", why);
  v1::Failure failure;
  failure.set_message(absl::StrCat("on ", NodeOf(attempt, node_index), ", ", what));
  failure.set_exit_code(1);
  if (!RecordFailure(attempt, node_index, failure, what, now)) {
    AddWarning(attempt, failure.message());
    return false;
  }
  attempt.mutable_root_cause()->set_kind(Name(CauseKind::kStorage));
  attempt.mutable_root_cause()->set_next_step(
      "they stay under unsaved/ in the agent's state folder, and are delivered once they can be");
  return true;
}

// Returns whether the other nodes' assignments have changed.
bool ApplyPhase(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report,
                absl::Time now) {
  PartRecord& part = *attempt.mutable_parts(node_index);
  part.set_phase(report.phase());
  // A failure that was not recorded came after the stop, and so was Muster's doing.
  part.set_signalled(report.signalled() || report.has_failure());
  part.set_signalled_exit_code(report.signalled_exit_code());
  part.set_has_damage(report.has_damage());
  if (report.phase() != v1::ATTEMPT_PHASE_SAVED) return false;
  if (IsDigest(report.output_tree())) part.set_output_tree(report.output_tree());
  if (IsDigest(report.folder_tree())) part.set_folder_tree(report.folder_tree());
  part.set_has_last_save(report.has_save());
  part.set_has_save(part.has_save() || report.has_save());
  part.set_is_unflushed(report.is_unflushed());
  if (report.is_unflushed()) {
    part.set_signalled(true);
    return RecordInterruption(attempt, node_index, "went down before the job's files were stored",
                              now);
  }
  return !report.storage_error().empty() &&
         RecordUnstored(attempt, node_index, Printable(report.storage_error().substr(0, 500)), now);
}

bool ApplyWarnings(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report) {
  const int before = attempt.warnings_size();
  for (const std::string& warning : report.warnings()) {
    // Every node of a gang tends to say the same.
    const auto repeats = [&](const std::string& known) { return known.ends_with(", " + warning); };
    if (std::ranges::any_of(attempt.warnings(), repeats)) continue;
    AddWarning(attempt, absl::StrCat("on ", NodeOf(attempt, node_index), ", ", warning));
  }
  return attempt.warnings_size() != before;
}

bool StartIfPrepared(AttemptRecord& attempt, absl::Time now) {
  if (attempt.started() || attempt.stop() != v1::STOP_MODE_UNSPECIFIED ||
      attempt.master_port() == 0 || !AllReached(attempt, v1::ATTEMPT_PHASE_PREPARED)) {
    return false;
  }
  // A node that still had a good copy would resume from a newer save than the others.
  const auto damaged = std::ranges::find_if(attempt.parts(), &PartRecord::has_damage);
  if (damaged != attempt.parts().end() &&
      !std::ranges::all_of(attempt.parts(), &PartRecord::has_damage)) {
    return RecordInterruption(attempt, static_cast<int>(damaged - attempt.parts().begin()),
                              "found the newest save damaged", now);
  }
  attempt.set_started(true);
  return true;
}

}  // namespace

void BeginAttempt(JobRecord& job, v1::Placement placement,
                  const std::vector<std::string>& node_addresses, int64_t epoch, absl::Time now) {
  job.set_state(records::JOB_STATE_RUNNING);
  if (job.has_progress()) job.mutable_progress()->clear_precision();
  if (const int old = job.attempts_size() - kOutputsKept;
      old >= 0 && job.attempts(old).has_root_cause()) {
    job.mutable_attempts(old)->mutable_root_cause()->clear_output();
  }
  AttemptRecord& attempt = *job.add_attempts();
  // With the epoch in it, a store that was set back in time cannot repeat an id.
  attempt.set_id(absl::StrCat(job.id(), ".", job.attempts_size(), ".", absl::Hex(epoch)));
  for (int i = 0; i < placement.nodes_size(); ++i) attempt.add_parts();
  attempt.set_started(placement.nodes_size() == 1 && !AwaitsPythonCheck(job.spec()) &&
                      !HasBucketInputs(job.spec()));
  *attempt.mutable_placement() = std::move(placement);
  *attempt.mutable_start_time() = ToProto(now);
  HandFolderOn(job);
  attempt.set_master_address(node_addresses.front());
  attempt.mutable_node_addresses()->Assign(node_addresses.begin(), node_addresses.end());
}

std::string_view JobOfAttempt(std::string_view attempt_id) {
  return attempt_id.substr(0, attempt_id.find('.'));
}

v1::Assignment AssignmentFor(const JobRecord& job, int node_index) {
  const AttemptRecord& attempt = LastAttempt(job);
  v1::Assignment assignment;
  assignment.set_attempt_id(attempt.id());
  assignment.set_job_id(job.id());
  assignment.set_attempt(job.attempts_size());
  *assignment.mutable_spec() = job.spec();
  assignment.set_precision(attempt.placement().precision());
  assignment.set_world_size(attempt.placement().world_size());
  assignment.set_node_index(node_index);
  assignment.set_node_count(attempt.parts_size());
  *assignment.mutable_share() = attempt.placement().nodes(node_index);
  assignment.set_start(attempt.started());
  assignment.set_master_address(attempt.master_address());
  assignment.set_master_port(attempt.master_port());
  assignment.set_stop(attempt.stop());
  assignment.set_examine(!attempt.stall().empty());
  assignment.set_is_broken(attempt.has_failure() ||
                           std::ranges::any_of(attempt.parts(), &PartRecord::abandoned));
  assignment.set_has_lost_rank(HasLostRank(job));
  *assignment.mutable_resume() = attempt.resume();
  *assignment.mutable_native_precisions() = attempt.placement().native_precisions();
  *assignment.mutable_node_addresses() = attempt.node_addresses();
  assignment.set_owner(job.owner());
  assignment.set_owners_first_job(job.owners_first_job());
  assignment.set_account(job.account());
  assignment.set_can_move_to_bf16(attempt.can_move_to_bf16());
  assignment.set_requeued_attempts(static_cast<int>(
      std::ranges::count(job.attempts(), records::OUTCOME_REQUEUED, &AttemptRecord::outcome)));
  assignment.set_wants_python(AwaitsPythonCheck(job.spec()));
  assignment.set_announcements_seen(attempt.parts(node_index).announcements_seen());
  const std::vector<v1::Announcement> wanted = WantedOf(attempt, node_index);
  assignment.mutable_wanted_checkpoints()->Assign(wanted.begin(), wanted.end());
  assignment.set_stored_tree(attempt.parts(node_index).folder_tree());
  *assignment.mutable_submit_time() = job.submit_time();
  AddBucketOrders(job, node_index, assignment);
  return assignment;
}

const v1::AttemptReport* FindReport(const v1::SyncRequest& request, const AttemptRecord& attempt) {
  const auto report =
      std::ranges::find(request.attempts(), attempt.id(), &v1::AttemptReport::attempt_id);
  return report != request.attempts().end() ? &*report : nullptr;
}

JobChange ApplyReport(JobRecord& job, int node_index, const v1::AttemptReport& report,
                      absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  bool own_change = ApplyWarnings(attempt, node_index, report);
  // Before the overflow, since the node reports no checkpoint that came after it.
  bool shared_change = ApplyCheckpointParts(job, node_index, report, now);
  shared_change |= ApplyFinding(job, report, now);
  own_change |= ApplyLauncherRestarts(job, report);
  shared_change |= ApplyResumption(job, node_index, report);
  shared_change |= ApplyEnding(attempt, node_index, report, now);
  own_change |= TakeCause(attempt, node_index, report);
  own_change |= ApplyFinishedRanks(attempt, report);
  own_change |= ApplyRescue(*attempt.mutable_parts(node_index), report);
  // Until the start, an agent that was restarted may choose another port.
  if (node_index == 0 && !attempt.started() && report.master_port() != 0 &&
      report.master_port() != attempt.master_port()) {
    attempt.set_master_port(report.master_port());
    if (IsIpAddress(report.master_address())) attempt.set_master_address(report.master_address());
    own_change = true;
  }
  if (report.phase() > attempt.parts(node_index).phase()) {
    // Ranks that end at once may never be seen running.
    const bool has_run = report.phase() == v1::ATTEMPT_PHASE_RUNNING ||
                         (report.phase() > v1::ATTEMPT_PHASE_RUNNING && attempt.started() &&
                          attempt.stop() == v1::STOP_MODE_UNSPECIFIED);
    if (has_run && !attempt.has_run_time()) *attempt.mutable_run_time() = ToProto(now);
    const bool had_lost_rank = HasLostRank(job);
    shared_change |= ApplyPhase(attempt, node_index, report, now);
    shared_change |= HasLostRank(job) != had_lost_rank;
    own_change = true;
  }
  if (const std::optional<v1::RootCause> cause = TakeInputVersions(job, node_index, report)) {
    KillFor(attempt, *cause, now);
    shared_change = true;
  }
  shared_change |= TakeExportReport(attempt, node_index, report);
  shared_change |= StartIfPrepared(attempt, now);
  if (shared_change || (own_change && !HoldsDevices(job))) return JobChange::kAssignments;
  return own_change ? JobChange::kRecord : JobChange::kNone;
}

void AbandonPart(JobRecord& job, int node_index, std::string_view why, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  PartRecord& part = *attempt.mutable_parts(node_index);
  if (part.phase() < v1::ATTEMPT_PHASE_SAVED) {
    part.set_signalled(true);
    part.set_has_unstored_files(part.phase() >= v1::ATTEMPT_PHASE_RUNNING);
    const bool has_ended = part.phase() == v1::ATTEMPT_PHASE_ENDED;
    RecordInterruption(attempt, node_index,
                       absl::StrCat(why, has_ended ? " before the job's files were stored" : ""),
                       now);
  }
  part.set_abandoned(true);
  DropCheckpointsAwaiting(attempt, node_index);
}

void GiveUpSaving(JobRecord& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  for (int i = 0; i < attempt.parts_size(); ++i) {
    const PartRecord& part = attempt.parts(i);
    if (part.abandoned()) continue;
    // With the node at hand, another attempt would fare no better.
    if (!part.lost() && part.phase() < v1::ATTEMPT_PHASE_SAVED) {
      RecordUnstored(attempt, i, "their upload made no progress", now);
      attempt.mutable_parts(i)->set_abandoned(true);
      DropCheckpointsAwaiting(attempt, i);
    } else {
      AbandonPart(job, i, "was lost", now);
    }
  }
}

bool DisplaceAttempt(JobRecord& job, records::Outcome outcome, const std::string& reason,
                     absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  if (!RaiseStop(attempt, v1::STOP_MODE_TERMINATE, now)) return false;
  attempt.set_displaced(outcome);
  attempt.set_displaced_reason(reason);
  return true;
}

void EndAtTimeLimit(JobRecord& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  if (!RaiseStop(attempt, v1::STOP_MODE_TERMINATE, now)) return;
  job.set_timed_out(true);
  *attempt.mutable_root_cause() = MakeCause(
      CauseKind::kTimeLimit,
      job.spec().has_time_limit() ? "it reached its time limit"
                                  : "it reached its queue's time limit",
      absl::StrCat("`muster resubmit ", job.id(), " --resume` goes on from what it saved"));
}

void KillFor(AttemptRecord& attempt, const v1::RootCause& cause, absl::Time now) {
  v1::Failure& failure = *attempt.mutable_failure() = {};
  failure.set_message(cause.node().empty()
                          ? cause.message()
                          : absl::StrCat("on ", cause.node(), ", ", cause.message()));
  failure.set_exit_code(1);
  *attempt.mutable_root_cause() = cause;
  RaiseStop(attempt, v1::STOP_MODE_KILL, now);
}

void RequestStop(JobRecord& job, v1::StopMode mode, absl::Time now) {
  job.set_stop_requested(true);
  if (IsRunning(job)) {
    RaiseStop(LastAttempt(job), mode, now);
  } else {
    EndJob(job, records::JOB_STATE_STOPPED, 1, "stopped while it was waiting", now);
  }
}

}  // namespace muster

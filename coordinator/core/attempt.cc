#include "coordinator/core/attempt.h"

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/os/network.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "coordinator/core/checkpoints.h"
#include "coordinator/core/software.h"

namespace muster {
namespace {

// Interruptions are not the job's fault, but its record must not grow for ever.
constexpr int kMaxAttempts = 2000;

bool RaiseStop(AttemptRecord& attempt, v1::StopMode mode) {
  if (mode <= attempt.stop()) return false;
  attempt.set_stop(mode);
  return true;
}

// The first failure stands, since later ones follow from it; but the loss of a node outranks the
// crashes that it causes before it is noticed. Returns whether anything changed.
bool RecordFailure(AttemptRecord& attempt, const v1::Failure& failure) {
  const bool is_first = attempt.stop() == v1::STOP_MODE_UNSPECIFIED;
  const bool outranks =
      attempt.has_failure() && failure.interrupted() && !attempt.failure().interrupted();
  if (!is_first && !outranks) return false;
  *attempt.mutable_failure() = failure;
  RaiseStop(attempt, v1::STOP_MODE_TERMINATE);
  return true;
}

v1::Failure Interruption(const std::string& message) {
  v1::Failure failure;
  failure.set_message(message);
  failure.set_exit_code(1);
  failure.set_interrupted(true);
  return failure;
}

bool ApplyEnding(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report) {
  const std::string& node = NodeOf(attempt, node_index);
  if (report.has_failure()) {
    v1::Failure failure = report.failure();
    failure.set_message(
        absl::StrCat("on ", node, ", ", Printable(failure.message().substr(0, 1000))));
    return RecordFailure(attempt, failure);
  }
  // Ranks that were signalled unasked belong to an agent that is shutting down.
  return report.signalled() && attempt.stop() == v1::STOP_MODE_UNSPECIFIED &&
         RecordFailure(attempt, Interruption(absl::StrCat("node ", node, " was shut down")));
}

void ApplyPhase(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report) {
  PartRecord& part = *attempt.mutable_parts(node_index);
  part.set_phase(report.phase());
  // A failure that was not recorded came after the stop, and so was Muster's doing.
  part.set_signalled(report.signalled() || report.has_failure());
  part.set_signalled_exit_code(report.signalled_exit_code());
  if (report.phase() != v1::ATTEMPT_PHASE_SAVED) return;
  if (IsDigest(report.output_tree())) part.set_output_tree(report.output_tree());
  if (IsDigest(report.checkpoint_tree())) part.set_checkpoint_tree(report.checkpoint_tree());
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

bool StartIfPrepared(AttemptRecord& attempt) {
  if (attempt.started() || attempt.stop() != v1::STOP_MODE_UNSPECIFIED ||
      attempt.master_port() == 0 || !AllReached(attempt, v1::ATTEMPT_PHASE_PREPARED)) {
    return false;
  }
  attempt.set_started(true);
  return true;
}

void EndJob(JobRecord& job, records::JobState state, int exit_code, const std::string& reason,
            absl::Time now) {
  job.set_state(state);
  job.set_exit_code(exit_code);
  job.set_end_reason(reason);
  *job.mutable_end_time() = ToProto(now);
}

records::Outcome OutcomeOf(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  if (attempt.has_failure() && !attempt.failure().interrupted()) return records::OUTCOME_FAILED;
  if (!attempt.has_failure() && std::ranges::none_of(attempt.parts(), &PartRecord::signalled)) {
    return records::OUTCOME_SUCCEEDED;
  }
  return job.stop_requested() ? records::OUTCOME_STOPPED : records::OUTCOME_INTERRUPTED;
}

int StoppedExitCode(const AttemptRecord& attempt) {
  const auto part = std::ranges::find_if(attempt.parts(), &PartRecord::signalled_exit_code);
  return part != attempt.parts().end() ? part->signalled_exit_code() : 1;
}

bool MayTryAgain(const JobRecord& job) {
  const int64_t failures =
      std::ranges::count(job.attempts(), records::OUTCOME_FAILED, &AttemptRecord::outcome);
  const bool has_precision = !job.fp16_overflowed() || job.spec().precision_size() > 1;
  return !job.stop_requested() && failures <= job.spec().restarts() && has_precision &&
         job.attempts_size() < kMaxAttempts;
}

void KeepCheckpointFolders(JobRecord& job) {
  google::protobuf::RepeatedPtrField<std::string> trees;
  for (const PartRecord& part : LastAttempt(job).parts()) {
    if (!part.checkpoint_tree().empty()) *trees.Add() = part.checkpoint_tree();
  }
  if (!trees.empty()) *job.mutable_checkpoints()->mutable_folder_trees() = std::move(trees);
}

}  // namespace

void BeginAttempt(JobRecord& job, v1::Placement placement,
                  const std::vector<std::string>& node_addresses, int64_t epoch, absl::Time now) {
  job.set_state(records::JOB_STATE_RUNNING);
  if (job.has_progress()) job.mutable_progress()->clear_precision();
  AttemptRecord& attempt = *job.add_attempts();
  // With the epoch in it, a store that was set back in time cannot repeat an id.
  attempt.set_id(absl::StrCat(job.id(), ".", job.attempts_size(), ".", absl::Hex(epoch)));
  for (int i = 0; i < placement.nodes_size(); ++i) attempt.add_parts();
  attempt.set_started(placement.nodes_size() == 1 && !AwaitsPythonCheck(job.spec()));
  *attempt.mutable_placement() = std::move(placement);
  *attempt.mutable_start_time() = ToProto(now);
  *attempt.mutable_resume() = job.checkpoints();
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
  *assignment.mutable_resume() = attempt.resume();
  *assignment.mutable_native_precisions() = attempt.placement().native_precisions();
  *assignment.mutable_node_addresses() = attempt.node_addresses();
  assignment.set_owner(job.owner());
  assignment.set_wants_python(AwaitsPythonCheck(job.spec()));
  assignment.set_announcements_seen(attempt.parts(node_index).announcements_seen());
  for (const records::PendingCheckpoint& pending : attempt.pending_checkpoints()) {
    if (pending.trees().contains(node_index)) continue;
    *assignment.add_wanted_checkpoints() = pending.announcement();
  }
  return assignment;
}

ReportEffects ApplyReport(JobRecord& job, int node_index, const v1::AttemptReport& report) {
  AttemptRecord& attempt = LastAttempt(job);
  bool own_change = ApplyWarnings(attempt, node_index, report);
  bool shared_change = ApplyEnding(attempt, node_index, report);
  shared_change |= ApplyCheckpointParts(job, node_index, report);
  // Until the start, an agent that was restarted may choose another port.
  if (node_index == 0 && !attempt.started() && report.master_port() != 0 &&
      report.master_port() != attempt.master_port()) {
    attempt.set_master_port(report.master_port());
    if (IsIpAddress(report.master_address())) attempt.set_master_address(report.master_address());
    own_change = true;
  }
  if (report.overflow() && attempt.placement().precision() == "fp16" && !job.fp16_overflowed()) {
    job.set_fp16_overflowed(true);
    own_change = true;
  }
  if (report.phase() > attempt.parts(node_index).phase()) {
    ApplyPhase(attempt, node_index, report);
    own_change = true;
  }
  shared_change |= StartIfPrepared(attempt);
  return {.record_changed = own_change || shared_change, .all_nodes_affected = shared_change};
}

void AbandonPart(JobRecord& job, int node_index, std::string_view why) {
  AttemptRecord& attempt = LastAttempt(job);
  PartRecord& part = *attempt.mutable_parts(node_index);
  const std::string what = absl::StrCat("node ", NodeOf(attempt, node_index), " ", why);
  if (part.phase() < v1::ATTEMPT_PHASE_ENDED) {
    part.set_signalled(true);
    RecordFailure(attempt, Interruption(what));
  } else if (part.phase() < v1::ATTEMPT_PHASE_SAVED) {
    AddWarning(attempt, what +
                            " before its logs and files were saved; they stay in its agent's "
                            "state folder, under unsaved/");
  }
  part.set_abandoned(true);
  DropCheckpointsAwaiting(attempt, node_index);
}

void RequestStop(JobRecord& job, v1::StopMode mode, absl::Time now) {
  job.set_stop_requested(true);
  if (IsRunning(job)) {
    RaiseStop(LastAttempt(job), mode);
  } else {
    EndJob(job, records::JOB_STATE_STOPPED, 1, "stopped while it was waiting", now);
  }
}

void TakeEarlierJobsEnd(JobRecord& job, const JobRecord& earlier, absl::Time now) {
  auto& awaited = *job.mutable_awaited_job_ids();
  awaited.erase(std::remove(awaited.begin(), awaited.end(), earlier.id()), awaited.end());
  if (earlier.state() == records::JOB_STATE_SUCCEEDED) return;
  const bool was_stopped = earlier.state() == records::JOB_STATE_STOPPED;
  EndJob(job, records::JOB_STATE_FAILED, 1,
         absl::StrCat("it never started, because job ", earlier.id(), " (", earlier.spec().name(),
                      ") ", was_stopped ? "was stopped" : "failed"),
         now);
}

bool JudgeIfComplete(JobRecord& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  if (!AllReached(attempt, v1::ATTEMPT_PHASE_SAVED) || !attempt.pending_checkpoints().empty()) {
    return false;
  }
  KeepCheckpointFolders(job);
  attempt.clear_resume();
  *attempt.mutable_end_time() = ToProto(now);
  attempt.set_outcome(OutcomeOf(job));
  if (attempt.outcome() == records::OUTCOME_SUCCEEDED) {
    EndJob(job, records::JOB_STATE_SUCCEEDED, 0, "", now);
    return true;
  }
  if (attempt.outcome() == records::OUTCOME_STOPPED) {
    attempt.set_reason(attempt.stop() == v1::STOP_MODE_KILL ? "killed on request"
                                                            : "stopped on request");
    EndJob(job, records::JOB_STATE_STOPPED, StoppedExitCode(attempt), attempt.reason(), now);
    return true;
  }
  attempt.set_reason(attempt.failure().message());
  if (job.fp16_overflowed() && attempt.placement().precision() == "fp16") {
    absl::StrAppend(attempt.mutable_reason(),
                    " after fp16 overflowed; `precision: [bf16, fp32]` avoids that");
  }
  if (MayTryAgain(job)) {
    job.set_state(records::JOB_STATE_PENDING);
  } else {
    EndJob(job, records::JOB_STATE_FAILED, std::max(attempt.failure().exit_code(), 1),
           attempt.reason(), now);
  }
  return true;
}

}  // namespace muster

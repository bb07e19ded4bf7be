#include "coordinator/core/describe/job_view.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/jobs/grace.h"
#include "common/rpc/time.h"
#include "coordinator/core/describe/missing_files.h"
#include "coordinator/core/describe/timeline.h"
#include "coordinator/core/jobs/accounting.h"
#include "coordinator/core/jobs/buckets.h"

namespace muster {
namespace {

AttemptPhase OverallPhase(const AttemptRecord& attempt) {
  const auto any_reached = [&](v1::AttemptPhase phase) {
    return std::ranges::any_of(attempt.parts(), [&](auto& part) { return part.phase() >= phase; });
  };
  if (attempt.outcome() != records::OUTCOME_UNSPECIFIED) return AttemptPhase::kSaved;
  if (AllReached(attempt, v1::ATTEMPT_PHASE_ENDED)) return AttemptPhase::kEnded;
  if (any_reached(v1::ATTEMPT_PHASE_RUNNING)) return AttemptPhase::kRunning;
  return any_reached(v1::ATTEMPT_PHASE_PREPARING) ? AttemptPhase::kPreparing
                                                  : AttemptPhase::kPlaced;
}

v1::Attempt ViewAttempt(const AttemptRecord& attempt, int number) {
  v1::Attempt view;
  view.set_number(number);
  view.set_phase(Name(OverallPhase(attempt)));
  *view.mutable_placement() = attempt.placement();
  *view.mutable_start_time() = attempt.start_time();
  if (attempt.has_end_time()) *view.mutable_end_time() = attempt.end_time();
  view.set_outcome(Name(OutcomeOf(attempt)));
  view.set_reason(attempt.reason());
  *view.mutable_warnings() = attempt.warnings();
  if (const auto cause = RootCauseOf(attempt)) *view.mutable_root_cause() = *cause;
  if (attempt.has_straggler()) *view.mutable_straggler() = attempt.straggler();
  for (int i = 0; i < attempt.parts_size(); ++i) {
    if (attempt.parts(i).has_unstored_files())
      view.add_nodes_with_unstored_files(NodeOf(attempt, i));
  }
  return view;
}

// Empty unless the job waits for a node that was lost with its results.
std::string AwaitedFiles(const AttemptRecord& attempt) {
  for (int i = 0; i < attempt.parts_size(); ++i) {
    if (attempt.parts(i).lost() && IsLastExporter(attempt, i)) {
      return absl::StrCat("waiting for node ", NodeOf(attempt, i),
                          ", which was lost before the job's results were delivered");
    }
    if (!attempt.parts(i).lost() || Reached(attempt.parts(i), v1::ATTEMPT_PHASE_SAVED)) continue;
    return absl::StrCat("waiting for node ", NodeOf(attempt, i),
                        ", which was lost before the job's files were stored");
  }
  return "";
}

}  // namespace

std::string JobViewer::WhyWaiting(const JobRecord& job) {
  if (const auto hold = cluster_.holds().Explain(job, cluster_.now())) return hold->summary();
  const scheduler::State state = cluster_.scheduler_state();
  const scheduler::Job* queued = state.queue.Find(job.sequence());
  if (queued == nullptr) return "";
  if (!forecaster_) forecaster_.emplace(state, state.running.reservations(), cluster_.now());
  const scheduler::Forecast forecast = forecaster_->At(job.sequence());
  const auto [entry, is_new] = reasons_.try_emplace({queued->shape.get(), forecast.reason});
  if (is_new)
    entry->second = cluster_.wait_reasons().Summarize(*queued->shape, forecast, cluster_.now());
  return entry->second;
}

v1::Job JobViewer::Brief(const JobRecord& job) {
  v1::Job view = View(job);
  view.clear_timeline();
  if (view.spec().has_workdir()) view.mutable_spec()->mutable_workdir()->clear_left_out();
  if (view.has_root_cause()) view.mutable_root_cause()->clear_output();
  for (v1::Attempt& attempt : *view.mutable_attempts()) {
    if (attempt.has_root_cause()) attempt.mutable_root_cause()->clear_output();
  }
  return view;
}

v1::Job JobViewer::View(const JobRecord& job) {
  v1::Job view;
  view.set_id(job.id());
  view.set_name(job.spec().name());
  view.set_state(Name(StateOf(job)));
  *view.mutable_spec() = job.spec();
  *view.mutable_spec()->mutable_grace() = ToProto(GraceOf(job.spec()));
  view.set_owner(job.owner());
  view.set_collected(job.collected());
  view.set_delivered_to(DeliveredTo(job));
  if (job.has_sweep()) *view.mutable_sweep() = job.sweep();
  *view.mutable_submit_time() = job.submit_time();
  if (job.has_progress()) *view.mutable_progress() = job.progress();
  for (const AttemptRecord& attempt : job.attempts()) {
    const int number = view.attempts_size() + 1;
    *view.add_attempts() = ViewAttempt(attempt, number);
    view.set_precision(attempt.placement().precision());
  }
  for (const v1::Checkpoint& checkpoint : job.checkpoints().committed()) {
    view.set_checkpoint(checkpoint.path());
  }
  if (!job.attempts().empty()) {
    *view.mutable_goodput() = GoodputOf(job, cluster_.now());
    v1::Attempt& last = *view.mutable_attempts()->rbegin();
    if (last.has_root_cause()) {
      ExplainMissingFile(job.spec(), job.id(), *last.mutable_root_cause());
      if (job.attempts_size() > 1 && absl::StrContains(last.root_cause().output(), "File exists")) {
        last.mutable_root_cause()->set_next_step(
            "an earlier attempt may have made that file; have the script accept it, or set "
            "`fresh_workdir: true`");
      }
      *view.mutable_root_cause() = last.root_cause();
    }
  }
  AddTimeline(job, view);
  const LiveJob* live = cluster_.jobs().Find(job.id());
  if (IsFinal(job)) {
    view.set_state_reason(job.end_reason());
    view.set_exit_code(job.exit_code());
    *view.mutable_end_time() = job.end_time();
  } else if (!IsRunning(job)) {
    view.set_state_reason(WhyWaiting(job));
  } else if (const std::string why = live != nullptr ? live->saving.WhyNoRoom() : "";
             !why.empty()) {
    view.set_state_reason(absl::StrCat(
        HoldsDevices(job) ? "its output and files wait on its nodes for room: "
                          : "its ranks have ended, and its files wait on its nodes for room: ",
        why));
  } else if (LastAttempt(job).has_failure()) {
    view.set_ending(true);
    view.set_state_reason("ending: " + LastAttempt(job).failure().message());
  } else if (job.stop_requested()) {
    view.set_ending(true);
    view.set_state_reason("stopping on request");
  } else if (job.timed_out()) {
    view.set_ending(true);
    view.set_state_reason("stopping: " + view.root_cause().message());
  } else if (!LastAttempt(job).displaced_reason().empty()) {
    view.set_state_reason("saving: " + LastAttempt(job).displaced_reason());
  } else if (!LastAttempt(job).stall().empty()) {
    view.set_state_reason("hung, and being examined: " + LastAttempt(job).stall());
  } else if (const std::string awaited = AwaitedFiles(LastAttempt(job)); !awaited.empty()) {
    view.set_state_reason(awaited);
  } else if (live != nullptr) {
    view.set_state_reason(live->monitor.Activity(job));
  }
  return view;
}

}  // namespace muster

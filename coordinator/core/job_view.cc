#include "coordinator/core/job_view.h"

#include "common/jobs/explanation.h"
#include "coordinator/core/hardware.h"

namespace muster {
namespace {

std::string_view PhaseOf(const AttemptRecord& attempt) {
  const auto any_reached = [&](v1::AttemptPhase phase) {
    return std::ranges::any_of(attempt.parts(), [&](auto& part) { return part.phase() >= phase; });
  };
  if (attempt.outcome() != records::OUTCOME_UNSPECIFIED) return "saved";
  if (AllReached(attempt, v1::ATTEMPT_PHASE_ENDED)) return "ended";
  if (any_reached(v1::ATTEMPT_PHASE_RUNNING)) return "running";
  return any_reached(v1::ATTEMPT_PHASE_PREPARING) ? "preparing" : "placed";
}

v1::Attempt ViewAttempt(const AttemptRecord& attempt, int number) {
  constexpr std::string_view kOutcomes[] = {"", "succeeded", "failed", "stopped", "interrupted"};
  v1::Attempt view;
  view.set_number(number);
  view.set_phase(PhaseOf(attempt));
  *view.mutable_placement() = attempt.placement();
  *view.mutable_start_time() = attempt.start_time();
  if (attempt.has_end_time()) *view.mutable_end_time() = attempt.end_time();
  view.set_outcome(kOutcomes[attempt.outcome()]);
  view.set_reason(attempt.reason());
  *view.mutable_warnings() = attempt.warnings();
  return view;
}

}  // namespace

v1::Job JobViewer::View(const JobRecord& job) {
  v1::Job view;
  view.set_id(job.id());
  view.set_name(job.spec().name());
  view.set_state(StateName(job));
  *view.mutable_spec() = job.spec();
  view.set_owner(job.owner());
  view.set_collected(job.collected());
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
  if (IsFinal(job)) {
    view.set_state_reason(job.end_reason());
    view.set_exit_code(job.exit_code());
    *view.mutable_end_time() = job.end_time();
  } else if (const std::string hold = cluster_.WhyHeld(job); !hold.empty()) {
    view.set_state_reason(hold);
  } else if (!IsRunning(job)) {
    const auto [entry, is_new] = reasons_.try_emplace(ShapeOf(job));
    if (is_new) entry->second = SummarizeExplanation(ExplainWait(entry->first, cluster_.fleet()));
    view.set_state_reason(entry->second);
  } else if (LastAttempt(job).has_failure()) {
    view.set_state_reason("ending: " + LastAttempt(job).failure().message());
  } else if (job.stop_requested()) {
    view.set_state_reason("stopping on request");
  } else {
    view.set_state_reason(cluster_.ActivityOf(job));
  }
  return view;
}

}  // namespace muster

#include "coordinator/core/describe/timeline.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster {
namespace {

// Watchers get the whole timeline with every change.
constexpr int kAttemptsListed = 50;

std::string Where(const v1::Placement& placement) {
  const int others = placement.nodes_size() - 1;
  return absl::StrCat(Count(placement.world_size(), "rank"), " in ", placement.precision(), " on ",
                      placement.nodes(0).node(),
                      others > 0 ? absl::StrCat(" and ", Count(others, "other node")) : "");
}

}  // namespace

void AddTimeline(const JobRecord& job, v1::Job& view) {
  using enum TimelineKind;
  auto& timeline = *view.mutable_timeline();
  const auto add = [&](const google::protobuf::Timestamp& time, int attempt, TimelineKind kind,
                       std::string_view description) {
    v1::TimelineEvent& event = *timeline.Add();
    *event.mutable_time() = time;
    event.set_attempt(attempt);
    event.set_kind(Name(kind));
    event.set_description(description);
  };
  add(job.submit_time(), 0, kSubmitted, absl::StrCat("submitted to queue ", QueueOf(job.spec())));
  for (int i = std::max(job.attempts_size() - kAttemptsListed, 0); i < job.attempts_size(); ++i) {
    const AttemptRecord& attempt = job.attempts(i);
    const int number = i + 1;
    const int first = timeline.size();
    add(attempt.start_time(), number, kPlaced, "placed: " + Where(attempt.placement()));
    if (attempt.has_run_time()) add(attempt.run_time(), number, kStarted, "the ranks started");
    if (attempt.has_first_step_time()) {
      add(attempt.first_step_time(), number, kFirstStep, "its first step began");
    }
    if (attempt.has_checkpoint_time()) {
      add(attempt.checkpoint_time(), number, kCheckpoint,
          "saved checkpoint " + Printable(attempt.checkpoint()));
    }
    if (attempt.has_stop_time()) {
      add(attempt.stop_time(), number, kStopping,
          attempt.has_failure()                 ? attempt.failure().message()
          : !attempt.displaced_reason().empty() ? attempt.displaced_reason()
          : attempt.has_root_cause()            ? attempt.root_cause().message()
                                                : "asked to stop");
    }
    if (attempt.has_end_time()) {
      add(attempt.end_time(), number, kEnded,
          absl::StrCat("the attempt ended: ", Name(OutcomeOf(attempt))));
    }
    std::stable_sort(timeline.pointer_begin() + first, timeline.pointer_end(),
                     [](const v1::TimelineEvent* a, const v1::TimelineEvent* b) {
                       return FromProto(a->time()) < FromProto(b->time());
                     });
  }
  if (IsFinal(job)) add(job.end_time(), 0, kFinished, absl::StrCat("the job ", Name(StateOf(job))));
}

}  // namespace muster

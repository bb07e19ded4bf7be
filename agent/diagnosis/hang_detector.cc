#include "agent/diagnosis/hang_detector.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr absl::Duration kLongestLook = absl::Seconds(2);
constexpr size_t kRecentSteps = 15;

// Signs of a hang that cannot clear, and how long each must last.
constexpr absl::Duration kStoppedFloor = absl::Seconds(10);
constexpr absl::Duration kIdleBeforeStacks = absl::Seconds(15);
constexpr absl::Duration kWaitingFloor = absl::Seconds(30);
// Mere quiet may be a download, an evaluation or a compilation. It earns a warning, and is ended
// only when no such pause is plausible any more.
constexpr absl::Duration kIdleWarning = absl::Seconds(90);
constexpr absl::Duration kBusyWarning = absl::Minutes(30);
constexpr absl::Duration kIdleBound = absl::Hours(6);
constexpr absl::Duration kBusyBound = absl::Hours(24);

std::string StepTime(absl::Duration time) {
  if (time >= absl::Seconds(10)) return FormatElapsed(time);
  return absl::StrFormat("%.2gs", std::max(absl::ToDoubleSeconds(time), 0.001));
}

}  // namespace

HangDetector::Verdict HangDetector::Observe(absl::Time now, const Signs& signs) {
  const absl::Duration passed =
      std::clamp(now - std::exchange(last_look_, now), absl::ZeroDuration(), kLongestLook);
  const auto count = [&](absl::Duration& lasted, bool goes_on) {
    lasted = goes_on ? lasted + passed : absl::ZeroDuration();
  };
  without_step_ += passed;
  is_past_last_step_ = signs.is_past_last_step;
  if (signs.steps > 0) Learn(signs.steps);
  const bool is_silent = signs.steps == 0 && !signs.has_spoken;
  const bool is_lifeless = is_silent && !signs.has_written;
  const bool may_be_busy =
      signs.processes == Processes::kBusy || signs.processes == Processes::kUnknown;
  count(silent_, is_silent);
  count(lifeless_, is_lifeless);
  count(not_busy_, is_lifeless && !may_be_busy);
  count(idle_, is_lifeless && !may_be_busy && signs.processes != Processes::kBlocked);
  count(waiting_, is_lifeless && signs.processes == Processes::kWaiting);
  count(stopped_, signs.processes == Processes::kStopped);
  count(without_work_,
        is_lifeless && (signs.processes != Processes::kBusy || rules_.spins_while_waiting));

  if (rules_.timeout) {
    if (silent_ < *rules_.timeout) return {v1::LIVENESS_ALIVE};
    return {v1::LIVENESS_STALLED, absl::StrCat("no output or event for ", FormatElapsed(silent_),
                                               ", which is past its `hang_timeout`")};
  }
  const bool has_steps = has_stepped_ || pace_.steps > 0;
  Verdict verdict = has_steps ? JudgeBySteps() : JudgeWithoutSteps();
  if (verdict.liveness == v1::LIVENESS_STALLED || !rules_.has_peers ||
      waiting_ < std::max(kWaitingFloor, 3 * pace_.usual)) {
    return verdict;
  }
  return {v1::LIVENESS_UNSPECIFIED, has_steps ? Lateness() : "idle for " + FormatElapsed(idle_)};
}

bool HangDetector::NeedsCloserLook() const {
  if (rules_.timeout) return false;
  if (has_stepped_ || pace_.steps > 0) return without_step_ >= absl::Seconds(2);
  return rules_.has_other_nodes || (rules_.has_peers && silent_ >= kStoppedFloor);
}

std::optional<absl::Duration> HangDetector::NeedsStacks() const {
  if (rules_.timeout || !rules_.has_peers || idle_ < kIdleBeforeStacks) return std::nullopt;
  return idle_;
}

std::string HangDetector::Suspicion() const {
  const bool is_quiet = IsOverdue(not_busy_, kIdleWarning) ||
                        (rules_.has_peers && IsOverdue(lifeless_, kBusyWarning));
  return is_quiet && !rules_.timeout ? Lateness() : "";
}

void HangDetector::Learn(int64_t steps) {
  const absl::Duration gap = std::exchange(without_step_, absl::ZeroDuration());
  // The time until the first step is the job's start.
  if (!std::exchange(has_stepped_, true)) {
    pace_.steps += steps - 1;
    return;
  }
  pace_.steps += steps;
  pace_.longest = std::max(pace_.longest, gap);
  recent_steps_.push_back(gap / steps);
  if (recent_steps_.size() > kRecentSteps) recent_steps_.pop_front();
  std::vector<absl::Duration> sorted(recent_steps_.begin(), recent_steps_.end());
  std::ranges::sort(sorted);
  pace_.usual = sorted[sorted.size() / 2];
}

bool HangDetector::IsOverdue(absl::Duration lasted, absl::Duration floor) const {
  return pace_.steps >= kEnoughSteps && !is_past_last_step_ &&
         lasted >= std::max({floor, 10 * pace_.usual, 3 * pace_.longest});
}

std::string HangDetector::Lateness() const {
  return absl::StrCat("no step for ", FormatElapsed(without_step_),
                      pace_.steps > 0 ? ", where one takes " + StepTime(pace_.usual) : "");
}

HangDetector::Verdict HangDetector::JudgeBySteps() const {
  if (without_step_ < std::max(kStoppedFloor, 3 * pace_.usual)) return {v1::LIVENESS_ALIVE};
  if (is_past_last_step_ && stopped_ < kStoppedFloor) return {v1::LIVENESS_ALIVE};
  // It may be waiting for another node's GPUs, whose work looks like NCCL's waiting.
  const bool is_blind = rules_.has_other_nodes && rules_.spins_while_waiting;
  // A rank that is alone and busy is stuck in no collective.
  if (stopped_ >= kStoppedFloor || (!is_blind && IsOverdue(not_busy_, kIdleBound)) ||
      (rules_.has_peers && IsOverdue(lifeless_, kBusyBound))) {
    return {v1::LIVENESS_STALLED, Lateness()};
  }
  // Late, but perhaps evaluating. It overrules a node that is idle for that reason, but only after
  // one that sees a stopped rank has had its turn.
  const bool vouches = IsAtWork() && without_step_ >= kIdleWarning / 2;
  return {vouches ? v1::LIVENESS_ALIVE : v1::LIVENESS_UNSPECIFIED};
}

// Usually rank 0 alone reports steps, so the other nodes can only add what their processes show.
HangDetector::Verdict HangDetector::JudgeWithoutSteps() const {
  if (!rules_.has_other_nodes) return {};
  if (stopped_ >= kStoppedFloor) {
    return {v1::LIVENESS_STALLED, "a process has been stopped for " + FormatElapsed(stopped_)};
  }
  return {IsAtWork() ? v1::LIVENESS_ALIVE : v1::LIVENESS_UNSPECIFIED};
}

// A moment's pause in its work must not leave the verdict to a node that waits for it.
bool HangDetector::IsAtWork() const { return without_work_ < kStoppedFloor; }

}  // namespace muster

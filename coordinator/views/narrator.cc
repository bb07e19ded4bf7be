#include "coordinator/views/narrator.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/views/phrases.h"

namespace muster::views {
namespace {

constexpr absl::Duration kWaitingInterval = absl::Minutes(5);
constexpr absl::Duration kPreparingInterval = absl::Seconds(10);

std::string WithoutFigures(std::string text) {
  std::erase_if(text, [](char c) { return absl::ascii_isdigit(c) || c == '.'; });
  return text;
}

// What became of an attempt that another follows.
std::string DescribeOutcome(const v1::Job& job, const v1::Attempt& attempt) {
  using enum AttemptOutcome;
  const AttemptOutcome outcome = OutcomeOf(attempt);
  if (outcome == kFailed) {
    const auto failures = std::ranges::count(job.attempts() | std::views::take(attempt.number()),
                                             kFailed, [](const auto& a) { return OutcomeOf(a); });
    return absl::StrCat("failed: ", attempt.reason(), "; restart ", failures, " of ",
                        job.spec().restarts(), " follows");
  }
  // The reasons of the other outcomes name the outcome themselves.
  const bool needs_name = outcome == kInterrupted || outcome == kRequeued;
  return absl::StrCat(needs_name ? "was " + attempt.outcome() : "ended", ": ", attempt.reason(),
                      "; that costs no restart");
}

// Empty unless the job's newest checkpoint is known to be older than the attempt.
std::string DescribeResume(const v1::Job& job, const v1::Attempt& attempt) {
  const auto is_newer = [&](const v1::TimelineEvent& event) {
    return KindOf(event) == TimelineKind::kCheckpoint && event.attempt() >= attempt.number();
  };
  if (job.checkpoint().empty() || job.timeline().empty() ||
      std::ranges::any_of(job.timeline(), is_newer)) {
    return "";
  }
  return ", from checkpoint " + job.checkpoint();
}

// Whether an earlier attempt had it too, or this one has it twice.
bool IsRepeatedWarning(const v1::Job& job, const v1::Attempt& attempt, int index) {
  const auto has_it = [&](const auto& warnings) {
    return std::ranges::count(warnings, attempt.warnings(index)) > 0;
  };
  return has_it(attempt.warnings() | std::views::take(index)) ||
         std::ranges::any_of(job.attempts() | std::views::take(attempt.number() - 1), has_it,
                             [](const v1::Attempt& each) -> auto& { return each.warnings(); });
}

}  // namespace

v1::FollowJobResponse Narrator::Tell(const v1::Job& job, absl::Time now) {
  if (TellAttempts(job, "")) bookmark_.clear_reason();
  if (StateOf(job) == JobState::kPending) TellReason(job, kWaitingInterval, now);
  if (StateOf(job) != JobState::kRunning) return TakeNews();
  // Why it is ending will be said when it has.
  if (!job.ending()) TellReason(job, kPreparingInterval, now);
  if (job.progress().step() != 0 || job.progress().total_steps() != 0) {
    *news_.mutable_progress() = DescribeProgress(job, now);
  }
  return TakeNews();
}

v1::FollowJobResponse Narrator::Tell(const std::vector<v1::Job>& sweep, absl::Time now) {
  auto& entries = *bookmark_.mutable_jobs();
  if (entries.empty()) {
    const v1::SweepMembership& member = sweep.front().sweep();
    Say(absl::StrCat(SweepTitle(member), " has ", Count(std::ssize(sweep), "job"),
                     member.max_running() > 0
                         ? absl::StrCat(", and runs ", member.max_running(), " at a time")
                         : ""));
  }
  int64_t finished = 0;
  for (const auto& [id, entry] : entries) finished += entry.finished() ? 1 : 0;
  for (const v1::Job& job : sweep) {
    TellAttempts(job, job.name() + ": ");
    if (!HasEnded(job) || entries[job.id()].finished()) continue;
    entries[job.id()].set_finished(true);
    Say(absl::StrCat("[", ++finished, "/", sweep.size(), "] ", DescribeEnding(job)));
  }
  // While some jobs run, the others' wait is no news.
  const auto state_of = [](const v1::Job& job) { return StateOf(job); };
  const auto next = std::ranges::find(sweep, JobState::kPending, state_of);
  if (next != sweep.end() && std::ranges::count(sweep, JobState::kRunning, state_of) == 0) {
    TellReason(*next, kWaitingInterval, now);
  }
  return TakeNews();
}

bool Narrator::TellAttempts(const v1::Job& job, const std::string& about) {
  v1::Bookmark::Entry& said = (*bookmark_.mutable_jobs())[job.id()];
  bool has_started = false;
  for (const v1::Attempt& attempt : job.attempts()) {
    const int number = attempt.number();
    const AttemptOutcome outcome = OutcomeOf(attempt);
    const std::string subject = absl::StrCat(about, "attempt ", number);
    if (number == said.ended() && said.interrupted() && outcome != AttemptOutcome::kInterrupted) {
      Say(subject + " goes on: its nodes are back");
      has_started = true;
      said.set_interrupted(false);
      said.set_ended(number - 1);
    }
    if (number <= said.ended()) continue;
    if (number > said.started()) {
      const std::string values = job.has_sweep() ? " with " + DescribeValues(job.sweep()) : "";
      Say(absl::StrCat(number == 1 ? Title(job) + values : subject, " runs ",
                       DescribePlacement(attempt.placement()), DescribeResume(job, attempt)));
      has_started = true;
      said.set_started(number);
      said.set_warnings(0);
    }
    for (int i = std::max(said.warnings(), 0); i < attempt.warnings_size(); ++i) {
      if (!IsRepeatedWarning(job, attempt, i)) Say("warning: " + about + attempt.warnings(i));
    }
    said.set_warnings(attempt.warnings_size());
    if (outcome == AttemptOutcome::kNone) continue;
    said.set_ended(number);
    said.set_interrupted(outcome == AttemptOutcome::kInterrupted);
    // The last attempt's end is the job's.
    if (number == job.attempts_size() && StateOf(job) != JobState::kPending) continue;
    Say(absl::StrCat(subject, " ", DescribeOutcome(job, attempt)));
    if (const std::string cause = FurtherCause(attempt); !cause.empty()) {
      Say(absl::StrCat(subject, "'s cause: ", cause));
    }
  }
  return has_started;
}

void Narrator::TellReason(const v1::Job& job, absl::Duration interval, absl::Time now) {
  const std::string& reason = job.state_reason();
  const bool is_due = now - absl::FromUnixSeconds(bookmark_.reason_time()) >= interval;
  if (reason.empty() || reason == bookmark_.reason() ||
      (!is_due && WithoutFigures(reason) == WithoutFigures(bookmark_.reason()))) {
    return;
  }
  bookmark_.set_reason(reason);
  bookmark_.set_reason_time(absl::ToUnixSeconds(now));
  Say(StateOf(job) == JobState::kPending ? Title(job) + " is waiting: " + reason : reason);
}

v1::ProgressLine Narrator::DescribeProgress(const v1::Job& job, absl::Time now) {
  const v1::Progress& progress = job.progress();
  const int64_t step = progress.step();
  const int64_t total = progress.total_steps();
  // A new attempt may go back to its checkpoint's step.
  if (!first_sighting_ || first_sighting_->attempt != job.attempts_size() ||
      step < first_sighting_->step) {
    first_sighting_ = {job.attempts_size(), step, now};
  }
  v1::ProgressLine line;
  std::string& text = *line.mutable_text();
  text = absl::StrCat("step ", step, total > 0 ? absl::StrCat("/", total) : "");
  if (const auto loss = progress.metrics().find("loss"); loss != progress.metrics().end()) {
    absl::StrAppendFormat(&text, "  loss %#.4g", loss->second);
  }
  if (step > first_sighting_->step && step < total) {
    const double ratio = static_cast<double>(total - step) / (step - first_sighting_->step);
    absl::StrAppend(&text, "  ", FormatElapsed((now - first_sighting_->time) * ratio), " left");
  }
  if (total > 0) line.set_fraction(std::clamp(static_cast<double>(step) / total, 0.0, 1.0));
  return line;
}

void Narrator::Say(const std::string& remark) { news_.add_remarks(PrintableLines(remark)); }

v1::FollowJobResponse Narrator::TakeNews() {
  if (!news_.remarks().empty()) *news_.mutable_bookmark() = bookmark_;
  return std::exchange(news_, {});
}

}  // namespace muster::views

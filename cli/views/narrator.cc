#include "cli/views/narrator.h"

#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "cli/views/failure_views.h"
#include "cli/views/views.h"
#include "common/jobs/states.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

std::string WithoutFigures(std::string text) {
  std::erase_if(text, [](char c) { return absl::ascii_isdigit(c) || c == '.'; });
  return text;
}

// What became of an attempt that another follows.
std::string DescribeOutcome(const v1::Job& job, const v1::Attempt& attempt) {
  struct Phrase {
    std::string_view outcome, stem, words;
  };
  constexpr Phrase kPhrases[] = {{"failed", "fail", "failed"},
                                 {"interrupted", "interrupt", "was interrupted"},
                                 {"preempted", "preempt", "was preempted"},
                                 {"moved", "mov", "was stopped for a move"},
                                 {"overflowed", "overflow", "overflowed"},
                                 {"requeued", "requeue", "was requeued"}};
  const auto phrase = std::ranges::find(kPhrases, attempt.outcome(), &Phrase::outcome);
  const bool adds =
      phrase != std::end(kPhrases) && !absl::StrContains(attempt.reason(), phrase->stem);
  std::string text = absl::StrCat(adds ? phrase->words : "ended", ": ", attempt.reason());
  if (attempt.outcome() != "failed") return text + "; that costs no restart";
  const auto failures = std::ranges::count(job.attempts() | std::views::take(attempt.number()),
                                           "failed", &v1::Attempt::outcome);
  return absl::StrCat(text, "; restart ", failures, " of ", job.spec().restarts(), " follows");
}

// Empty unless the job's newest checkpoint is known to be older than the attempt.
std::string DescribeResume(const v1::Job& job, const v1::Attempt& attempt) {
  const auto is_newer = [&](const v1::TimelineEvent& event) {
    return event.kind() == "checkpoint" && event.attempt() >= attempt.number();
  };
  if (job.checkpoint().empty() || job.timeline().empty() ||
      std::ranges::any_of(job.timeline(), is_newer)) {
    return "";
  }
  return ", from checkpoint " + job.checkpoint();
}

}  // namespace

bool NewsFilter::IsNews(const std::string& remark) {
  const absl::Time now = absl::Now();
  const bool has_new_words = WithoutFigures(remark) != WithoutFigures(last_);
  if (!has_new_words && (remark == last_ || now - time_ < interval_)) return false;
  last_ = remark;
  time_ = now;
  return true;
}

void Narrator::Tell(const v1::Job& job) {
  TellIfTakenBack(job);
  for (const v1::Attempt& attempt : job.attempts()) {
    if (attempt.number() > ended_) TellAttempt(job, attempt);
  }
  if (is_one_of_several_) return;
  const std::string& reason = job.state_reason();
  if (job.state() == "pending" && wait_.IsNews(reason)) {
    display_.Say(absl::StrCat(Title(job), " is waiting: ", reason));
  }
  // Why it is ending will be said when it has.
  const bool is_ending = reason.starts_with("ending") || reason.starts_with("stopping");
  if (job.state() == "running" && !reason.empty() && !is_ending && activity_.IsNews(reason)) {
    display_.Say(reason);
  }
  display_.ShowProgress(job);
}

std::string Narrator::About(const v1::Job& job) const {
  return is_one_of_several_ ? job.name() + ": " : "";
}

void Narrator::TellIfTakenBack(const v1::Job& job) {
  if (!was_interrupted_ || ended_ > job.attempts_size() ||
      job.attempts(ended_ - 1).outcome() == "interrupted") {
    return;
  }
  display_.Say(absl::StrCat(About(job), "attempt ", ended_, " goes on: its nodes are back"));
  was_interrupted_ = false;
  --ended_;
  wait_.Forget();
}

void Narrator::TellAttempt(const v1::Job& job, const v1::Attempt& attempt) {
  const std::string about = About(job);
  const std::string subject = absl::StrCat(about, "attempt ", attempt.number());
  if (attempt.number() > started_) {
    started_ = attempt.number();
    wait_.Forget();
    activity_.Forget();
    const std::string values = job.has_sweep() ? " with " + DescribeValues(job.sweep()) : "";
    display_.Say(absl::StrCat(started_ == 1 ? Title(job) + values : subject, " runs ",
                              DescribePlacement(attempt.placement()),
                              DescribeResume(job, attempt)));
  }
  for (const std::string& warning : attempt.warnings()) {
    if (warnings_.insert(warning).second) display_.Say(absl::StrCat("warning: ", about, warning));
  }
  if (attempt.outcome().empty()) return;
  ended_ = attempt.number();
  was_interrupted_ = attempt.outcome() == "interrupted";
  if (attempt.number() < job.attempts_size() || job.state() == "pending") {
    display_.Say(absl::StrCat(subject, " ", DescribeOutcome(job, attempt)));
    if (const std::string cause = FurtherCause(attempt); !cause.empty()) {
      display_.Say(absl::StrCat(subject, "'s cause: ", cause));
    }
  }
}

void SweepNarrator::Tell(const std::vector<v1::Job>& jobs) {
  if (narrators_.empty()) {
    const v1::SweepMembership& sweep = jobs.front().sweep();
    display_.Say(absl::StrCat(Title(sweep), " has ", Count(std::ssize(jobs), "job"),
                              sweep.max_running() > 0
                                  ? absl::StrCat(", and runs ", sweep.max_running(), " at a time")
                                  : ""));
  }
  for (const v1::Job& job : jobs) {
    narrators_.try_emplace(job.id(), display_, /*is_one_of_several=*/true).first->second.Tell(job);
    if (HasEnded(job) && ended_.insert(job.id()).second) {
      display_.Say(absl::StrCat("[", ended_.size(), "/", jobs.size(), "] ", DescribeEnding(job)));
    }
  }
  // While some jobs run, the others' wait is no news.
  const auto next = std::ranges::find(jobs, "pending", &v1::Job::state);
  if (next == jobs.end() || std::ranges::count(jobs, "running", &v1::Job::state) > 0) return;
  if (wait_.IsNews(next->state_reason())) {
    display_.Say(absl::StrCat(Title(*next), " is waiting: ", next->state_reason()));
  }
}

}  // namespace muster::cli

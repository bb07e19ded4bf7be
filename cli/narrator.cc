#include "cli/narrator.h"

#include "absl/strings/ascii.h"
#include "cli/views.h"
#include "common/jobs/states.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kFiguresInterval = absl::Seconds(10);

std::string WithoutFigures(std::string text) {
  std::erase_if(text, [](char c) { return absl::ascii_isdigit(c) || c == '.'; });
  return text;
}

}  // namespace

void Narrator::Tell(const v1::Job& job) {
  for (const v1::Attempt& attempt : job.attempts()) {
    if (attempt.number() > ended_) TellAttempt(job, attempt);
  }
  if (is_one_of_several_) return;
  const std::string& reason = job.state_reason();
  if (job.state() == "pending" && std::exchange(waiting_for_, reason) != reason) {
    display_.Say(absl::StrCat(Title(job), " is waiting: ", reason));
  }
  // Why it is ending will be said when it has.
  const bool is_ending = reason.starts_with("ending") || reason.starts_with("stopping");
  if (job.state() == "running" && !reason.empty() && !is_ending) TellPreparation(reason);
  display_.ShowProgress(job);
}

void Narrator::TellAttempt(const v1::Job& job, const v1::Attempt& attempt) {
  const std::string about = is_one_of_several_ ? job.name() + ": " : "";
  const std::string subject = absl::StrCat(about, "attempt ", attempt.number());
  if (attempt.number() > started_) {
    started_ = attempt.number();
    activity_.clear();
    const std::string values = job.has_sweep() ? " with " + DescribeValues(job.sweep()) : "";
    display_.Say(absl::StrCat(started_ == 1 ? Title(job) + values : subject, " runs ",
                              DescribePlacement(attempt.placement())));
  }
  for (const std::string& warning : attempt.warnings()) {
    if (warnings_.insert(warning).second) display_.Say(absl::StrCat("warning: ", about, warning));
  }
  if (attempt.outcome().empty()) return;
  ended_ = attempt.number();
  if (attempt.number() < job.attempts_size() || job.state() == "pending") {
    display_.Say(absl::StrCat(subject, " ended: ", attempt.reason()));
  }
}

void Narrator::TellPreparation(const std::string& activity) {
  const absl::Time now = absl::Now();
  const bool is_news = WithoutFigures(activity) != WithoutFigures(activity_);
  if (!is_news && (activity == activity_ || now - activity_time_ < kFiguresInterval)) return;
  activity_ = activity;
  activity_time_ = now;
  display_.Say(activity);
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
    if (IsFinalState(job.state()) && ended_.insert(job.id()).second) {
      display_.Say(absl::StrCat("[", ended_.size(), "/", jobs.size(), "] ", DescribeEnding(job)));
    }
  }
  // While some jobs run, the others' wait is no news.
  const auto next = std::ranges::find(jobs, "pending", &v1::Job::state);
  if (next == jobs.end() || std::ranges::count(jobs, "running", &v1::Job::state) > 0) return;
  if (std::exchange(waiting_for_, next->state_reason()) != next->state_reason()) {
    display_.Say(absl::StrCat(Title(*next), " is waiting: ", next->state_reason()));
  }
}

}  // namespace muster::cli

#include "cli/views.h"

#include <ranges>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/table.h"
#include "common/jobs/explanation.h"
#include "common/jobs/states.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

constexpr int kNodesNamed = 4;

// The first few of a placement's nodes, each as `describe` puts it.
template <typename Describe>
std::string SomeNodes(const v1::Placement& placement, const Describe& describe) {
  std::vector<std::string> parts;
  for (const v1::NodeShare& share : placement.nodes() | std::views::take(kNodesNamed)) {
    parts.push_back(describe(share));
  }
  if (const int rest = placement.nodes_size() - kNodesNamed; rest > 0) {
    parts.push_back(absl::StrCat("and ", rest, " more"));
  }
  return absl::StrJoin(parts, ", ");
}

std::string HardwareOf(const v1::NodeShare& share) {
  return share.device_ids().empty() ? Count(share.ranks(), "CPU rank") : share.hardware();
}

std::string RanksOf(const v1::NodeShare& share) {
  if (share.ranks() == 1) return absl::StrCat(share.first_rank());
  return absl::StrCat(share.first_rank(), "-", share.first_rank() + share.ranks() - 1);
}

std::string StepOf(const v1::Progress& progress) {
  if (progress.total_steps() > 0) return absl::StrCat(progress.step(), "/", progress.total_steps());
  return progress.step() > 0 ? absl::StrCat(progress.step()) : "";
}

std::string ProgramOf(const v1::JobSpec& spec) {
  if (spec.has_trainer()) return "the built-in trainer, on " + spec.trainer().data();
  if (!spec.command().shell().empty()) return spec.command().shell();
  return absl::StrJoin(spec.command().args(), " ",
                       [](std::string* out, const std::string& word) { *out += ShellWord(word); });
}

absl::Duration RunTime(const v1::Job& job, absl::Time now) {
  absl::Duration total;
  for (const v1::Attempt& attempt : job.attempts()) {
    const absl::Time end = attempt.has_end_time() ? FromProto(attempt.end_time()) : now;
    total += std::max(end - FromProto(attempt.start_time()), absl::ZeroDuration());
  }
  return total;
}

void AddAttemptRows(const v1::Attempt& attempt, std::vector<Row>& rows) {
  const std::string& state = attempt.outcome().empty() ? attempt.phase() : attempt.outcome();
  rows.push_back({{absl::StrCat("attempt ", attempt.number()), Colour::kBold},
                  {absl::StrCat(state, " ", DescribePlacement(attempt.placement()))}});
  if (!attempt.reason().empty()) rows.push_back({{}, {attempt.reason()}});
  for (const std::string& warning : attempt.warnings()) {
    rows.push_back({{}, {"warning: " + warning, Colour::kYellow}});
  }
}

}  // namespace

std::string FormatJobs(const v1::ListJobsResponse& list, absl::Time now) {
  std::vector<Row> rows = {
      Heading({"ID", "NAME", "STATE", "PRECISION", "RANKS", "STEP", "TIME", "DETAIL"})};
  for (const v1::Job& job : list.jobs()) {
    const v1::Resources& resources = job.spec().resources();
    const int cpu_ranks = std::max({resources.procs(), resources.nodes(), 1});
    std::string detail = job.state_reason();
    if (detail.empty() && !job.attempts().empty()) {
      detail = "on " + SomeNodes(job.attempts().rbegin()->placement(), [](const auto& share) {
                 return NodeName(share.node(), share.simulated());
               });
    }
    rows.push_back(
        {{job.id()},
         {job.name()},
         StateCell(job.state()),
         {OrDash(job.precision())},
         {resources.gpus() > 0 ? Count(resources.gpus(), "GPU") : absl::StrCat(cpu_ranks, " CPU")},
         {OrDash(StepOf(job.progress()))},
         {job.attempts().empty() ? "-" : FormatElapsed(RunTime(job, now))},
         {detail}});
  }
  return FormatTable(rows);
}

std::string FormatStatus(const v1::Job& job, absl::Time now) {
  std::vector<Row> rows;
  const auto add = [&](const std::string& label, const Cell& value) {
    if (!value.text.empty()) rows.push_back({{label, Colour::kBold}, value});
  };
  add("id", {job.id()});
  add("name", {job.name()});
  add("state", StateCell(job.state()));
  add("reason", {job.state_reason()});
  add("exit code", {job.has_exit_code() ? absl::StrCat(job.exit_code()) : ""});
  add("runs", {ProgramOf(job.spec())});
  const std::string& in_use = job.progress().precision();
  add("precision", in_use.empty() || in_use == job.precision()
                       ? Cell{job.precision()}
                       : Cell{job.precision() + ", but the job uses " + in_use, Colour::kYellow});
  add("submitted", {absl::FormatTime("%Y-%m-%d %H:%M:%S %Z", FromProto(job.submit_time()),
                                     absl::LocalTimeZone())});
  add("run time", {job.attempts().empty() ? "" : FormatElapsed(RunTime(job, now))});
  add("step", {StepOf(job.progress())});
  const auto& metrics = job.progress().metrics();
  add("metrics", {absl::StrJoin(std::map<std::string, double>(metrics.begin(), metrics.end()), ", ",
                                absl::PairFormatter(" "))});
  add("checkpoint", {job.checkpoint()});
  for (const v1::Attempt& attempt : job.attempts()) AddAttemptRows(attempt, rows);
  return FormatTable(rows);
}

std::string FormatWhy(const v1::ExplainJobResponse& response) {
  const v1::Job& job = response.job();
  if (IsFinalState(job.state())) return DescribeEnding(job) + "\n";
  if (response.has_explanation() || job.attempts().empty()) {
    return absl::StrCat(Title(job), " is waiting: ", FormatExplanation(response.explanation()),
                        "\n");
  }
  return absl::StrCat(Title(job), " is running ",
                      DescribePlacement(job.attempts().rbegin()->placement()),
                      job.state_reason().empty() ? "" : "; ", job.state_reason(), "\n");
}

std::string FormatPlan(const v1::PlanJobResponse& plan) {
  std::string text;
  if (!plan.starts_now()) text = "It would wait: " + FormatExplanation(plan.explanation()) + "\n";
  if (!plan.has_placement()) return text;
  const v1::Placement& placement = plan.placement();
  absl::StrAppend(&text,
                  plan.starts_now() ? "It would start now" : "On an idle cluster it would run",
                  " in ", placement.precision(), " (", placement.precision_reason(), ").\n");
  std::vector<Row> rows = {Heading({"NODE", "RANKS", "HARDWARE"})};
  for (const v1::NodeShare& share : placement.nodes()) {
    rows.push_back(
        {{NodeName(share.node(), share.simulated())}, {RanksOf(share)}, {share.hardware()}});
  }
  return text + FormatTable(rows);
}

std::string Title(const v1::Job& job) {
  return absl::StrCat("job ", job.id(), " (", job.name(), ")");
}

std::string DescribePlacement(const v1::Placement& placement) {
  return absl::StrCat("in ", placement.precision(), " (", placement.precision_reason(),
                      "): ", SomeNodes(placement, [](const v1::NodeShare& share) {
                        return HardwareOf(share) + " on " +
                               NodeName(share.node(), share.simulated());
                      }));
}

std::string DescribeEnding(const v1::Job& job) {
  std::string text = absl::StrCat(Title(job), " ", job.state());
  if (!job.attempts().empty()) {
    text += " after " + FormatElapsed(RunTime(job, FromProto(job.end_time())));
  }
  if (!job.state_reason().empty()) text += ": " + job.state_reason();
  return text;
}

}  // namespace muster::cli

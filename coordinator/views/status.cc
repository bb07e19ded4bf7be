#include "coordinator/views/views.h"

#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "coordinator/core/records.h"
#include "coordinator/views/phrases.h"

namespace muster::views {
namespace {

constexpr int kAttemptsShown = 10;
constexpr int kFirstEventsShown = 4;
constexpr int kLastEventsShown = 16;

std::string ProgramOf(const v1::JobSpec& spec) {
  if (spec.has_trainer()) return "the built-in trainer, on " + spec.trainer().data();
  if (!spec.command().shell().empty()) return spec.command().shell();
  return absl::StrJoin(spec.command().args(), " ",
                       [](std::string* out, const std::string& word) { *out += ShellWord(word); });
}

std::string ElasticSizeOf(const v1::Job& job) {
  const v1::Resources& resources = job.spec().resources();
  if (resources.min_gpus() == 0) return "";
  std::string text = absl::StrCat(resources.min_gpus(), " to ", Count(resources.gpus(), "GPU"));
  if (job.attempts().empty()) return text;
  return absl::StrCat(text, StateOf(job) == JobState::kRunning ? "; it has " : "; it last had ",
                      job.attempts().rbegin()->placement().world_size());
}

std::string TermsOf(const v1::Job& job) {
  const v1::JobSpec& spec = job.spec();
  return absl::StrCat(QueueOf(spec),
                      spec.priority() != 0 ? absl::StrCat(", priority ", spec.priority()) : "",
                      spec.has_preemptible() && !spec.preemptible() ? ", not preemptible" : "");
}

std::string GoodputOf(const v1::Job& job) {
  const v1::Goodput& goodput = job.goodput();
  if (goodput.allocated_rank_seconds() <= 0) return "";
  return absl::StrFormat("%.1f%%: %s useful of %s allocated, over all ranks", 100 * goodput.ratio(),
                         FormatElapsed(absl::Seconds(goodput.useful_rank_seconds())),
                         FormatElapsed(absl::Seconds(goodput.allocated_rank_seconds())));
}

std::string DescribeStraggler(const v1::Straggler& straggler) {
  return absl::StrFormat("rank %d on %s is slow: its steps take %.1f times the others'",
                         straggler.rank(), straggler.node(), straggler.slowdown());
}

void AddAttemptRows(const v1::Attempt& attempt, std::vector<TableRow>& rows) {
  const std::string& state = attempt.outcome().empty() ? attempt.phase() : attempt.outcome();
  rows.push_back({{absl::StrCat("attempt ", attempt.number()), v1::STYLE_HEADING},
                  {absl::StrCat(state, " ", DescribePlacement(attempt.placement()))}});
  if (!attempt.reason().empty()) rows.push_back({{}, {attempt.reason()}});
  if (const std::string cause = FurtherCause(attempt); !cause.empty()) {
    rows.push_back({{}, {"cause: " + cause}});
  }
  const std::string slow = attempt.has_straggler() ? DescribeStraggler(attempt.straggler()) : "";
  if (!slow.empty()) rows.push_back({{}, {"straggler: " + slow, v1::STYLE_WARNING}});
  for (const std::string& warning : attempt.warnings()) {
    // It says the same, with the figure of its time.
    if (!slow.empty() && warning.starts_with(slow.substr(0, slow.find(':')))) continue;
    rows.push_back({{}, {"warning: " + warning, v1::STYLE_WARNING}});
  }
  for (const std::string& node : attempt.nodes_with_unstored_files()) {
    rows.push_back(
        {{},
         {absl::StrCat("unstored: node ", node,
                       " keeps this attempt's newest files, and delivers them when it can"),
          v1::STYLE_WARNING}});
  }
}

// The latest in full, and the others counted by their outcome.
void AddAttempts(const v1::Job& job, std::vector<TableRow>& rows) {
  const int earlier =
      job.attempts_size() > kAttemptsShown + 1 ? job.attempts_size() - kAttemptsShown : 0;
  std::map<std::string, int> outcomes;
  for (int i = 0; i < earlier; ++i) ++outcomes[job.attempts(i).outcome()];
  if (earlier > 0) {
    const auto counted = [](std::string* out, const auto& entry) {
      absl::StrAppend(out, entry.second, " ", entry.first);
    };
    rows.push_back({{absl::StrCat("attempts 1-", earlier), v1::STYLE_HEADING},
                    {absl::StrJoin(outcomes, ", ", counted)}});
  }
  for (int i = earlier; i < job.attempts_size(); ++i) AddAttemptRows(job.attempts(i), rows);
}

// The first and the latest events.
std::vector<TableRow> TimelineRows(const v1::Job& job, const v1::Audience& audience) {
  std::vector<TableRow> rows = {Heading({"TIME", "ATTEMPT", "EVENT"})};
  const int left_out = job.timeline_size() - kFirstEventsShown - kLastEventsShown;
  for (int i = 0; i < job.timeline_size(); ++i) {
    if (i == kFirstEventsShown && left_out > 1) {
      rows.push_back({{"..."}, {}, {absl::StrCat(left_out, " more, which `-o json` lists")}});
      i += left_out;
    }
    const v1::TimelineEvent& event = job.timeline(i);
    rows.push_back({{TimeFor(audience, event.time(), "%m-%d %H:%M:%E1S")},
                    {event.attempt() > 0 ? absl::StrCat(event.attempt()) : "-"},
                    {event.description()}});
  }
  return rows;
}

}  // namespace

v1::Printout JobStatus(const v1::Job& job, const v1::Audience& audience, absl::Time now) {
  std::vector<TableRow> rows;
  const auto add = [&](const std::string& label, const Cell& value) {
    if (!value.text.empty()) rows.push_back({{label, v1::STYLE_HEADING}, value});
  };
  add("id", {job.id()});
  add("name", {job.name()});
  add("owner", {job.owner()});
  add("state", StateCell(job));
  add("reason", {job.state_reason()});
  add("exit code", {job.has_exit_code() ? absl::StrCat(job.exit_code()) : ""});
  add("runs", {ProgramOf(job.spec())});
  add("image", {job.spec().image()});
  add("secrets", {absl::StrJoin(job.spec().secrets(), ", ")});
  if (job.has_sweep()) {
    add("sweep", {absl::StrCat(job.sweep().id(), " (", job.sweep().name(), "), with ",
                               DescribeValues(job.sweep()))});
  }
  add("after", {SomeJobs(job.spec().after())});
  add("resumes", {job.spec().resume_from()});
  add("precision", PrecisionOf(job));
  for (const v1::Finding& found : job.spec().script_findings().findings()) {
    const std::string source = found.job_id() == job.id() ? "" : "in job " + found.job_id() + ", ";
    add("learnt", {absl::StrCat(source, found.evidence(), "; ", found.action())});
  }
  add("elastic", {ElasticSizeOf(job)});
  add("queue", {TermsOf(job)});
  add("submitted", {TimeFor(audience, job.submit_time())});
  add("run time", {RunTime(job, now)});
  if (job.spec().has_time_limit()) {
    add("time limit", {FormatElapsed(FromProto(job.spec().time_limit()))});
  }
  add("goodput", {GoodputOf(job)});
  add("step", {StepOf(job.progress())});
  const auto& metrics = job.progress().metrics();
  add("metrics", {absl::StrJoin(std::map<std::string, double>(metrics.begin(), metrics.end()), ", ",
                                absl::PairFormatter(" "))});
  add("checkpoint", {job.checkpoint()});
  add("results", {job.delivered_to()});
  if (job.collected()) {
    add("collected",
        {"its logs, metrics and files have been deleted for their age or by `muster rm`"});
  }
  AddAttempts(job, rows);
  v1::Printout status;
  if (job.has_root_cause()) AddText(DescribeRootCause(job) + "\n\n", status);
  AddTable(rows, status);
  if (job.timeline().empty()) return status;
  AddText("\n", status);
  AddTable(TimelineRows(job, audience), status);
  return status;
}

}  // namespace muster::views

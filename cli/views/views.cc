#include "cli/views/views.h"

#include <ranges>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/views/failure_views.h"
#include "cli/views/table.h"
#include "common/jobs/explanation.h"
#include "common/jobs/states.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

constexpr int kNodesNamed = 4;
constexpr int kJobsNamed = 8;
constexpr int kAttemptsShown = 10;
constexpr std::string_view kDefaultQueue = "default";
constexpr size_t kMetricsInSweep = 6;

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

Cell PrecisionOf(const v1::Job& job) {
  const std::string& observed = job.progress().precision();
  if (job.precision().empty()) return {};
  const std::string assigned = job.precision() + " assigned";
  if (observed.empty()) return {assigned};
  if (observed == job.precision()) return {absl::StrCat(assigned, ", ", observed, " observed")};
  return {absl::StrCat(assigned, ", but ", observed, " observed"), Colour::kYellow};
}

std::string SomeJobs(const google::protobuf::RepeatedPtrField<std::string>& jobs) {
  const int named = std::min(jobs.size(), kJobsNamed);
  std::string text = absl::StrJoin(jobs.begin(), jobs.begin() + named, ", ");
  if (named < jobs.size()) absl::StrAppend(&text, " and ", jobs.size() - named, " more");
  return text;
}

// Of an elastic job, its range while it waits, and else what it last had.
std::string SizeOf(const v1::Job& job) {
  const v1::Resources& resources = job.spec().resources();
  if (resources.gpus() == 0) {
    return absl::StrCat(std::max({resources.procs(), resources.nodes(), 1}), " CPU");
  }
  if (resources.min_gpus() == 0) return Count(resources.gpus(), "GPU");
  if (job.attempts().empty() || job.state() == "pending") {
    return absl::StrCat(resources.min_gpus(), "-", resources.gpus(), " GPUs");
  }
  return Count(job.attempts().rbegin()->placement().world_size(), "GPU");
}

std::string ElasticSizeOf(const v1::Job& job) {
  const v1::Resources& resources = job.spec().resources();
  if (resources.min_gpus() == 0) return "";
  std::string text = absl::StrCat(resources.min_gpus(), " to ", Count(resources.gpus(), "GPU"));
  if (job.attempts().empty()) return text;
  return absl::StrCat(text, job.state() == "running" ? "; it has " : "; it last had ",
                      job.attempts().rbegin()->placement().world_size());
}

std::string TermsOf(const v1::Job& job) {
  const v1::JobSpec& spec = job.spec();
  return absl::StrCat(QueueOf(job),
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

// With what the scheduler foresees before the hint. No final line end.
std::string DescribeWait(v1::Explanation explanation, absl::Time now) {
  const std::string hint = std::exchange(*explanation.mutable_hint(), "");
  std::string text = FormatExplanation(explanation);
  if (!explanation.reason().empty() && !LeadsWithReason(explanation)) {
    text += "\nreason: " + explanation.reason();
  }
  if (explanation.place() > 0) {
    absl::StrAppend(&text, "\nplace in line: ", explanation.place(),
                    ", among the jobs that wait for the same devices");
  }
  if (!explanation.preempted_job_ids().empty()) {
    text += "\npreempts: " + SomeJobs(explanation.preempted_job_ids());
  }
  if (explanation.has_estimated_start()) {
    const absl::Duration left = FromProto(explanation.estimated_start()) - now;
    text += "\nestimated start: ";
    if (left >= absl::Seconds(1)) {
      absl::StrAppend(&text, "in ", FormatElapsed(left), ", at ",
                      LocalTime(explanation.estimated_start()),
                      ", if jobs run to their time limits and no others come");
    } else {
      text += explanation.wait() == "evicting" ? "once those jobs have saved" : "any moment now";
    }
  }
  return hint.empty() ? text : absl::StrCat(text, "\nhint: ", hint);
}

// Jobs are compared by their losses and evaluations, so those come first.
std::vector<std::string> MetricsToCompare(const std::vector<v1::Job>& jobs) {
  std::set<std::pair<bool, std::string>> ranked;
  for (const v1::Job& job : jobs) {
    for (const auto& [name, value] : job.progress().metrics()) {
      const bool is_result = absl::StrContains(name, "loss") || absl::StrContains(name, "acc");
      ranked.emplace(!is_result, name);
    }
  }
  std::vector<std::string> names;
  for (const auto& [rank, name] : ranked | std::views::take(kMetricsInSweep)) names.push_back(name);
  return names;
}

void AddAttemptRows(const v1::Attempt& attempt, std::vector<Row>& rows) {
  const std::string& state = attempt.outcome().empty() ? attempt.phase() : attempt.outcome();
  rows.push_back({{absl::StrCat("attempt ", attempt.number()), Colour::kBold},
                  {absl::StrCat(state, " ", DescribePlacement(attempt.placement()))}});
  if (!attempt.reason().empty()) rows.push_back({{}, {attempt.reason()}});
  if (const std::string cause = FurtherCause(attempt); !cause.empty()) {
    rows.push_back({{}, {"cause: " + cause}});
  }
  const std::string slow = attempt.has_straggler() ? DescribeStraggler(attempt.straggler()) : "";
  if (!slow.empty()) rows.push_back({{}, {"straggler: " + slow, Colour::kYellow}});
  for (const std::string& warning : attempt.warnings()) {
    // It says the same, with the figure of its time.
    if (!slow.empty() && warning.starts_with(slow.substr(0, slow.find(':')))) continue;
    rows.push_back({{}, {"warning: " + warning, Colour::kYellow}});
  }
  for (const std::string& node : attempt.nodes_with_unstored_files()) {
    rows.push_back(
        {{},
         {absl::StrCat("unstored: node ", node,
                       " keeps this attempt's newest files, and delivers them when it can"),
          Colour::kYellow}});
  }
}

// The latest in full, and the others counted by their outcome.
void AddAttempts(const v1::Job& job, std::vector<Row>& rows) {
  const int earlier =
      job.attempts_size() > kAttemptsShown + 1 ? job.attempts_size() - kAttemptsShown : 0;
  std::map<std::string, int> outcomes;
  for (int i = 0; i < earlier; ++i) ++outcomes[job.attempts(i).outcome()];
  if (earlier > 0) {
    const auto counted = [](std::string* out, const auto& entry) {
      absl::StrAppend(out, entry.second, " ", entry.first);
    };
    rows.push_back({{absl::StrCat("attempts 1-", earlier), Colour::kBold},
                    {absl::StrJoin(outcomes, ", ", counted)}});
  }
  for (int i = earlier; i < job.attempts_size(); ++i) AddAttemptRows(job.attempts(i), rows);
}

std::string DescribeMemory(const v1::PlanJobResponse& plan) {
  if (!plan.has_memory_plan()) return "";
  std::string text;
  const v1::TrainerMemoryPlan& memory = plan.memory_plan();
  absl::StrAppend(&text, "Each rank would take about ", FormatBytes(memory.device_bytes()), " of ",
                  FormatBytes(memory.available_bytes()), ", with micro-batches of ",
                  memory.micro_batch_size(),
                  memory.gradient_checkpointing() ? ", gradient checkpointing" : "",
                  memory.shard_optimizer() ? ", a sharded optimizer" : "",
                  memory.offload_optimizer() ? ", the optimizer in host memory" : "");
  if (memory.host_bytes() > 0)
    absl::StrAppend(&text, "; and ", FormatBytes(memory.host_bytes()), " beside the GPU");
  return text + ".\n";
}

}  // namespace

std::string FormatJobs(const v1::ListJobsResponse& list, absl::Time now) {
  std::vector<Row> rows = {
      Heading({"ID", "NAME", "STATE", "PRECISION", "RANKS", "STEP", "TIME", "DETAIL"})};
  const bool has_queues = std::ranges::any_of(
      list.jobs(), [](const v1::Job& job) { return QueueOf(job) != kDefaultQueue; });
  if (has_queues) rows[0].insert(rows[0].end() - 1, {"QUEUE", Colour::kBold});
  const bool has_users = std::ranges::any_of(
      list.jobs(), [&](const v1::Job& job) { return job.owner() != list.jobs(0).owner(); });
  if (has_users) rows[0].insert(rows[0].end() - 1, {"USER", Colour::kBold});
  for (const v1::Job& job : list.jobs()) {
    std::string detail = job.state_reason();
    if (detail.empty() && !job.attempts().empty()) {
      detail = "on " + SomeNodes(job.attempts().rbegin()->placement(), [](const auto& share) {
                 return NodeName(share.node(), share.simulated());
               });
    }
    rows.push_back({{job.id()},
                    {job.name()},
                    StateCell(job.state()),
                    {OrDash(job.precision())},
                    {SizeOf(job)},
                    {OrDash(StepOf(job.progress()))},
                    {job.attempts().empty() ? "-" : FormatElapsed(RunTime(job, now))},
                    {detail}});
    if (has_queues) rows.back().insert(rows.back().end() - 1, {QueueOf(job)});
    if (has_users) rows.back().insert(rows.back().end() - 1, {job.owner()});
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
  add("owner", {job.owner()});
  add("state", StateCell(job.state()));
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
  add("submitted", {LocalTime(job.submit_time())});
  add("run time", {job.attempts().empty() ? "" : FormatElapsed(RunTime(job, now))});
  if (job.spec().has_time_limit()) {
    add("time limit", {FormatElapsed(FromProto(job.spec().time_limit()))});
  }
  add("goodput", {GoodputOf(job)});
  add("step", {StepOf(job.progress())});
  const auto& metrics = job.progress().metrics();
  add("metrics", {absl::StrJoin(std::map<std::string, double>(metrics.begin(), metrics.end()), ", ",
                                absl::PairFormatter(" "))});
  add("checkpoint", {job.checkpoint()});
  if (job.collected()) {
    add("collected",
        {"its logs, metrics and files have been deleted for their age or by `muster rm`"});
  }
  AddAttempts(job, rows);
  return absl::StrCat(DescribeRootCause(job), job.has_root_cause() ? "\n\n" : "", FormatTable(rows),
                      job.timeline().empty() ? "" : "\n" + FormatTimeline(job));
}

std::string FormatSweep(const std::vector<v1::Job>& jobs, absl::Time now) {
  std::set<std::string> axes;
  for (const v1::Job& job : jobs | std::views::take(1)) {
    for (const auto& [axis, value] : job.sweep().values()) axes.insert(axis);
  }
  const std::vector<std::string> metrics = MetricsToCompare(jobs);
  std::vector<std::string> titles = {"ID", "NAME"};
  titles.insert(titles.end(), axes.begin(), axes.end());
  titles.insert(titles.end(), {"STATE", "PRECISION", "STEP", "TIME"});
  titles.insert(titles.end(), metrics.begin(), metrics.end());
  titles.emplace_back("DETAIL");
  std::vector<Row> rows = {Heading(titles)};
  for (const v1::Job& job : jobs) {
    const auto cell_in = [](const auto& map, const std::string& key) -> Cell {
      const auto found = map.find(key);
      return {OrDash(found == map.end() ? "" : absl::StrCat(found->second))};
    };
    Row row = {{job.id()}, {job.name()}};
    for (const std::string& axis : axes) row.push_back(cell_in(job.sweep().values(), axis));
    const Cell precision = PrecisionOf(job);
    row.insert(row.end(),
               {StateCell(job.state()),
                precision.colour == Colour::kNone ? Cell{OrDash(job.precision())} : precision,
                {OrDash(StepOf(job.progress()))},
                {job.attempts().empty() ? "-" : FormatElapsed(RunTime(job, now))}});
    for (const std::string& name : metrics) row.push_back(cell_in(job.progress().metrics(), name));
    row.push_back({job.state_reason()});
    rows.push_back(std::move(row));
  }
  return FormatTable(rows);
}

std::string FormatWhy(const v1::ExplainJobResponse& response, absl::Time now) {
  const v1::Job& job = response.job();
  if (HasEnded(job)) return DescribeEnding(job) + "\n";
  if (response.has_explanation() || job.attempts().empty()) {
    const std::string why = DescribeWait(response.explanation(), now);
    return absl::StrCat(Title(job), " is waiting: ", why.empty() ? job.state_reason() : why, "\n");
  }
  return absl::StrCat(Title(job), " is running ",
                      DescribePlacement(job.attempts().rbegin()->placement()),
                      job.state_reason().empty() ? "" : "; ", job.state_reason(), "\n");
}

std::string FormatPlan(const v1::PlanJobResponse& plan, absl::Time now) {
  std::string text;
  if (!plan.starts_now()) text = "It would wait: " + DescribeWait(plan.explanation(), now) + "\n";
  if (!plan.has_placement()) return text;
  const v1::Placement& placement = plan.placement();
  absl::StrAppend(&text,
                  plan.starts_now()                         ? "It would start now"
                  : plan.explanation().wait() == "evicting" ? "It would then start"
                                                            : "On an idle cluster it would run",
                  " in ", placement.precision(), " (", placement.precision_reason(), ").\n");
  std::vector<Row> rows = {Heading({"NODE", "RANKS", "HARDWARE"})};
  for (const v1::NodeShare& share : placement.nodes()) {
    rows.push_back(
        {{NodeName(share.node(), share.simulated())}, {RanksOf(share)}, {share.hardware()}});
  }
  return text + FormatTable(rows) + DescribeMemory(plan);
}

std::string QueueOf(const v1::Job& job) {
  return job.spec().queue().empty() ? std::string(kDefaultQueue) : job.spec().queue();
}

std::string Title(const v1::Job& job) {
  return absl::StrCat("job ", job.id(), " (", job.name(), ")");
}

std::string Title(const v1::SweepMembership& sweep) {
  return absl::StrCat("sweep ", sweep.id(), " (", sweep.name(), ")");
}

std::string DescribeValues(const v1::SweepMembership& sweep) {
  const std::map<std::string, std::string> sorted(sweep.values().begin(), sweep.values().end());
  return Printable(absl::StrJoin(sorted, ", ", absl::PairFormatter("=")));
}

std::string DescribeSweep(const std::vector<v1::Job>& jobs) {
  std::vector<std::string> counts;
  for (const std::string_view state : kApiWords<JobState>) {
    const int64_t count = std::ranges::count(jobs, state, &v1::Job::state);
    if (count > 0) counts.push_back(absl::StrCat(count, " ", state));
  }
  return absl::StrCat(Title(jobs.front().sweep()), ": ", absl::StrJoin(counts, ", "));
}

std::string HowToFollow(const v1::Job& job, std::string_view program) {
  if (job.has_sweep()) {
    return absl::StrCat("`", program, " status ", job.sweep().id(), "` shows the sweep's jobs");
  }
  return absl::StrCat("`", program, " logs -f ", job.id(), "` follows the job again");
}

std::string LocalTime(const google::protobuf::Timestamp& time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S %Z", FromProto(time), absl::LocalTimeZone());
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

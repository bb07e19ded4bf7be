#include "coordinator/views/views.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/text/words.h"
#include "coordinator/core/records.h"
#include "coordinator/views/phrases.h"

namespace muster::views {
namespace {

constexpr size_t kMetricsInSweep = 6;
constexpr int kQueueColumn = 7;
constexpr int kUserColumn = 8;

// Of an elastic job, its range while it waits, and else what it last had.
std::string SizeOf(const v1::Job& job) {
  const v1::Resources& resources = job.spec().resources();
  if (resources.gpus() == 0) {
    return absl::StrCat(std::max({resources.procs(), resources.nodes(), 1}), " CPU");
  }
  if (resources.min_gpus() == 0) return Count(resources.gpus(), "GPU");
  if (job.attempts().empty() || StateOf(job) == JobState::kPending) {
    return absl::StrCat(resources.min_gpus(), "-", resources.gpus(), " GPUs");
  }
  return Count(job.attempts().rbegin()->placement().world_size(), "GPU");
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

}  // namespace

JobTable::JobTable()
    : rows_{Heading({"ID", "NAME", "STATE", "PRECISION", "RANKS", "STEP", "TIME", "QUEUE", "USER",
                     "DETAIL"})} {}

void JobTable::Add(const v1::Job& job, absl::Time now) {
  std::string detail = job.state_reason();
  if (detail.empty() && !job.attempts().empty()) {
    detail =
        "on " + SomeNodes(job.attempts().rbegin()->placement(), [](const v1::NodeShare& share) {
          return NodeName(share.node(), share.simulated());
        });
  }
  rows_.push_back({{job.id()},
                   {job.name()},
                   StateCell(job),
                   {OrDash(job.precision())},
                   {SizeOf(job)},
                   {OrDash(StepOf(job.progress()))},
                   {OrDash(RunTime(job, now))},
                   {std::string(QueueOf(job.spec()))},
                   {job.owner()},
                   {detail}});
}

v1::Printout JobTable::Finish() && {
  const auto drop_if_all = [&](int column, const std::string& text) {
    const auto differs = [&](const TableRow& row) { return row[column].text != text; };
    if (std::ranges::any_of(rows_ | std::views::drop(1), differs)) return;
    for (TableRow& row : rows_) row.erase(row.begin() + column);
  };
  drop_if_all(kUserColumn, rows_.back()[kUserColumn].text);
  drop_if_all(kQueueColumn, std::string(QueueOf(v1::JobSpec())));
  v1::Printout table;
  AddTable(rows_, table);
  return table;
}

v1::Printout SweepTable(const std::vector<v1::Job>& jobs, absl::Time now) {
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
  std::vector<TableRow> rows = {Heading(titles)};
  for (const v1::Job& job : jobs) {
    const auto cell_in = [](const auto& map, const std::string& key) -> Cell {
      const auto found = map.find(key);
      return {OrDash(found == map.end() ? "" : absl::StrCat(found->second))};
    };
    TableRow row = {{job.id()}, {job.name()}};
    for (const std::string& axis : axes) row.push_back(cell_in(job.sweep().values(), axis));
    const Cell precision = PrecisionOf(job);
    row.insert(row.end(), {StateCell(job),
                           precision.style == v1::STYLE_UNSPECIFIED ? Cell{OrDash(job.precision())}
                                                                    : precision,
                           {OrDash(StepOf(job.progress()))},
                           {OrDash(RunTime(job, now))}});
    for (const std::string& name : metrics) row.push_back(cell_in(job.progress().metrics(), name));
    row.push_back({job.state_reason()});
    rows.push_back(std::move(row));
  }
  v1::Printout table;
  AddTable(rows, table);
  return table;
}

}  // namespace muster::views

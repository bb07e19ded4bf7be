// The samples are streamed, and never held.
#include <set>

#include "absl/strings/match.h"
#include "cli/parser/flags.h"
#include "cli/views/csv.h"
#include "cli/views/plot.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxPlots = 64;
constexpr size_t kMaxNames = 1000;
constexpr size_t kPrintBytes = 64 * kKiB;

using Names = std::vector<std::string>;

struct MetricsArguments {
  std::string job;
  Names metrics;
  Format format = Format::kText;
};

bool LocaleIsUtf8() {
  for (const char* variable : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const char* locale = std::getenv(variable);
    if (locale == nullptr || *locale == '\0') continue;
    return absl::StrContainsIgnoreCase(locale, "utf-8") ||
           absl::StrContainsIgnoreCase(locale, "utf8");
  }
  return false;
}

// `wanted` if the job has reported them all; or, if that is empty, all that it has reported.
absl::StatusOr<Names> FindNames(const Client& client, const v1::Job& job, const Names& wanted) {
  std::set<std::string> found;
  RETURN_IF_ERROR(client.ReadMetrics(job.id(), [&](const v1::MetricSample& sample) {
    for (const auto& [name, value] : sample.values()) {
      if (found.size() <= kMaxNames || std::ranges::count(wanted, name) > 0) found.insert(name);
    }
  }));
  for (const std::string& name : wanted) {
    if (found.contains(name)) continue;
    std::string problem = absl::StrCat(Title(job), " has reported no metric ", Quoted(name));
    if (!found.empty()) {
      problem += "; the nearest is " + Quoted(Nearest(name, {found.begin(), found.end()}));
    }
    return absl::NotFoundError(problem);
  }
  if (!wanted.empty()) return wanted;
  if (found.size() <= kMaxNames) return Names(found.begin(), found.end());
  return absl::InvalidArgumentError(
      absl::StrCat(Title(job), " has more than the limit of ", kMaxNames,
                   " metrics; name those that you want, or use `-o json`"));
}

Result PrintPlots(const Client& client, const v1::Job& job, Names names) {
  const size_t left_out = names.size() - std::min(names.size(), kMaxPlots);
  names.resize(names.size() - left_out);
  std::map<std::string, Plot> plots;
  for (const std::string& name : names) plots[name];
  RETURN_IF_ERROR(client.ReadMetrics(job.id(), [&](const v1::MetricSample& sample) {
    for (const auto& [name, value] : sample.values()) {
      if (const auto plot = plots.find(name); plot != plots.end()) {
        plot->second.Add(sample.step(), value);
      }
    }
  }));
  std::string text;
  for (const std::string& name : names) {
    if (!text.empty()) text += '\n';
    text += plots[name].Render(name, TerminalColumns(STDOUT_FILENO), LocaleIsUtf8());
  }
  Result printed = Print(text);
  if (left_out > 0) Say(Count(left_out, "more metric") + " can be plotted by name");
  return printed;
}

// Prints `text`, and then whatever `append` adds for each sample.
Result PrintSamples(const Client& client, const v1::Job& job, std::string text,
                    const std::function<void(const v1::MetricSample&, std::string&)>& append) {
  Result printed = 0;
  RETURN_IF_ERROR(client.ReadMetrics(job.id(), [&](const v1::MetricSample& sample) {
    if (printed.ok()) append(sample, text);
    if (text.size() >= kPrintBytes) printed = Print(std::exchange(text, ""));
  }));
  return printed.ok() ? Print(text) : printed;
}

Result PrintCsv(const Client& client, const v1::Job& job, const Names& names) {
  std::string heading = "attempt,step";
  for (const std::string& name : names) heading += "," + CsvText(name);
  return PrintSamples(client, job, heading + "\n", [&](const auto& sample, std::string& text) {
    std::string cells;
    for (const std::string& name : names) {
      const auto value = sample.values().find(name);
      absl::StrAppend(&cells, ",", value == sample.values().end() ? "" : CsvNumber(value->second));
    }
    if (cells.size() == names.size()) return;
    absl::StrAppend(&text, sample.attempt(), ",", sample.step(), cells, "\n");
  });
}

// One ReadMetricsResponse, with a sample on each line.
Result PrintJson(const Client& client, const v1::Job& job, const Names& names) {
  const char* separator = "\n  ";
  const auto append = [&](const v1::MetricSample& whole, std::string& text) {
    v1::MetricSample sample = whole;
    for (const auto& [name, value] : whole.values()) {
      if (!names.empty() && std::ranges::count(names, name) == 0) {
        sample.mutable_values()->erase(name);
      }
    }
    if (sample.values().empty()) return;
    absl::StrAppend(&text, std::exchange(separator, ",\n  "), ToJson(sample, /*on_one_line=*/true));
    text.pop_back();
  };
  RETURN_IF_ERROR(PrintSamples(client, job, "{\"samples\": [", append).status());
  return Print("\n]}\n");
}

Result Metrics(const MetricsArguments& arguments, const ClusterConfig& cluster) {
  ASSIGN_OR_RETURN(const Client client, cluster.Connect());
  ASSIGN_OR_RETURN(const v1::Job job, FindOneJob(client, arguments.job));
  RETURN_IF_ERROR(CheckNotCollected(job));
  if (arguments.format == Format::kJson && arguments.metrics.empty())
    return PrintJson(client, job, {});
  ASSIGN_OR_RETURN(const Names names, FindNames(client, job, arguments.metrics));
  if (names.empty()) {
    Say(Title(job) + R"( has reported no metrics; a job appends lines such as {"step": 1, )" +
        R"("loss": 2.3} to the file $MUSTER_EVENTS)");
  }
  if (arguments.format == Format::kJson) return PrintJson(client, job, names);
  return arguments.format == Format::kCsv ? PrintCsv(client, job, names)
                                          : PrintPlots(client, job, names);
}

}  // namespace

Command MetricsCommand() {
  const auto to = std::make_shared<MetricsArguments>();
  return {
      .name = "metrics",
      .summary = "Plot the numbers that a job has reported, or export them",
      .details =
          "A job reports them by appending lines of JSON to the file that `MUSTER_EVENTS` names.",
      .example = "muster metrics train loss",
      .parameters = {JobWord(to->job, Completion::kJobs),
                     Words("NAME", to->metrics, "Only these metrics", Completion::kMetrics),
                     OutputFlag(to->format, /*allows_csv=*/true), CsvFlag(to->format)},
      .run = Bind(Metrics, to)};
}

}  // namespace muster::cli

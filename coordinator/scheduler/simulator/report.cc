#include "coordinator/scheduler/simulator/report.h"

#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text/words.h"
#include "coordinator/scheduler/simulator/plot.h"

namespace muster::simulator {
namespace {

constexpr double kHour = 3600;

struct Model {
  scheduler::ClassId id;
  std::string name;
  int gpus;
  double speed;
  std::vector<std::string_view> precisions;
};

std::vector<Model> ModelsOf(const scheduler::Fleet& fleet) {
  std::vector<Model> models;
  for (scheduler::ClassId id = 0; id < fleet.class_count(); ++id) {
    const scheduler::DeviceClass& gpu = fleet.device_class(id);
    const int gpus = fleet.device_count(id);
    if (gpu.vendor == Vendor::kCpu || gpus == 0) continue;
    Model& model = models.emplace_back(Model{id, gpu.model, gpus, fleet.speed(id)});
    for (const Precision precision : kPrecisionsBestFirst) {
      if (gpu.Runs(precision)) model.precisions.push_back(Name(precision));
    }
  }
  return models;
}

std::string Setting(const Report& report) {
  const auto& [cluster, trace, assumed, workload, outcomes] = report;
  std::string text;
  const auto line = [&](std::string_view heading, std::string_view words) {
    absl::StrAppendFormat(&text, "%-10s %s\n", heading, words);
  };
  line("jobs", absl::StrFormat("%d over %s, %s; seed %d", workload.jobs.size(),
                               FormatElapsed(absl::Seconds(workload.jobs.back().arrival)),
                               workload.load ? absl::StrFormat("a load of %.3g", *workload.load)
                                             : "so no load applies",
                               assumed.seed));
  line("", "each alone on the fastest cards, they would take a mean of " +
               FormatElapsed(absl::Seconds(workload.least_mean_completion)));
  if (workload.refused > 0) {
    line("", "left out: " + Count(workload.refused, "job") + " that this cluster could never run");
  }
  if (trace.cpu_jobs > 0) line("", "left out: " + Count(trace.cpu_jobs, "CPU job"));
  if (!trace.unused_columns.empty()) {
    line("", "columns not used: " + absl::StrJoin(trace.unused_columns, ", "));
  }
  std::string_view heading = "fleet";
  for (const Model& model : ModelsOf(cluster.fleet)) {
    line(std::exchange(heading, ""),
         absl::StrFormat("%d x %s: %s, at %g times a V100's speed", model.gpus, model.name,
                         absl::StrJoin(model.precisions, ", "), model.speed));
  }
  heading = "precision";
  if (workload.with_own_precision > 0) {
    line(std::exchange(heading, ""),
         "as the trace says for " + Count(workload.with_own_precision, "job"));
  }
  if (workload.with_own_precision < std::ssize(workload.jobs)) {
    line(heading, absl::StrFormat("assumed: %g%% bf16 only, %g%% bf16 or else fp16, %g%% any",
                                  assumed.mix[0], assumed.mix[1], assumed.mix[2]));
  }
  line("", absl::StrFormat("emulating one is %g times slower, and falling back to fp32 %g times",
                           kEmulationSlowdown, kFp32Slowdown));
  line("restarts",
       absl::StrFormat("%g%% of jobs save when told to; that takes %gs, and a restart %gs",
                       100 * assumed.saving, assumed.save_seconds, assumed.restart_seconds));
  for (const Outcome& outcome : outcomes) {
    line(Name(outcome.strategy.policy), outcome.strategy.Describe());
  }
  return text;
}

std::string Table(const Report& report) {
  std::string text;
  const auto row = [&](std::string_view heading,
                       const std::function<std::string(const Outcome&)>& cell) {
    absl::StrAppendFormat(&text, "%-34.34s", heading);
    for (const Outcome& outcome : report.outcomes)
      absl::StrAppendFormat(&text, "%11s", cell(outcome));
    text += '\n';
  };
  const auto time = [](double seconds) { return FormatElapsed(absl::Seconds(seconds)); };
  const auto hours = [](double seconds) { return absl::StrFormat("%.0f", seconds / kHour); };
  using O = const Outcome&;
  row("", [](O o) { return std::string(Name(o.strategy.policy)); });
  row("completion, mean", [&](O o) { return time(o.completion.mean); });
  row("completion, p95", [&](O o) { return time(o.completion.p95); });
  row("waiting, mean", [&](O o) { return time(o.waiting.mean); });
  row("waiting, p95", [&](O o) { return time(o.waiting.p95); });
  row("utilisation", [](O o) { return absl::StrFormat("%.1f%%", 100 * o.utilisation); });
  row("fairness (1 is even)", [](O o) { return absl::StrFormat("%.2f", o.fairness); });
  row("preemptions", [](O o) { return absl::StrCat(o.history.preemptions); });
  row("moves", [](O o) { return absl::StrCat(o.history.moves); });
  if (std::ranges::any_of(report.outcomes, [](O o) { return o.timed_out + o.unfinished > 0; })) {
    row("jobs stopped at their limits", [](O o) { return absl::StrCat(o.timed_out); });
    row("jobs that never ended", [](O o) { return absl::StrCat(o.unfinished); });
  }
  text += "GPU-hours\n";
  for (const Precision precision : kPrecisionsBestFirst) {
    row(absl::StrCat("  in ", Name(precision)),
        [&](O o) { return hours(o.history.native[static_cast<int>(precision)]); });
  }
  row("  in an emulated precision", [&](O o) { return hours(o.history.emulated); });
  for (const Model& model : ModelsOf(report.cluster.fleet)) {
    row("  on " + model.name, [&](O o) { return hours(o.history.by_class[model.id]); });
  }
  row("  lost to interruptions", [&](O o) { return hours(o.history.wasted); });
  return text;
}

using Json = nlohmann::ordered_json;

// To ten digits, and without a point if it is whole.
Json Rounded(double value) {
  value = std::strtod(absl::StrFormat("%.10g", value).c_str(), nullptr);
  return value == std::floor(value) && value < 1e15 ? Json(static_cast<int64_t>(value))
                                                    : Json(value);
}

Json Figures(const Outcome& outcome, const std::vector<Model>& models) {
  const History& history = outcome.history;
  Json by_precision;
  for (const Precision precision : kPrecisionsBestFirst) {
    by_precision[Name(precision)] = Rounded(history.native[static_cast<int>(precision)] / kHour);
  }
  by_precision["emulated"] = Rounded(history.emulated / kHour);
  Json by_model;
  for (const Model& model : models) {
    by_model.push_back(
        {{"model", model.name}, {"gpu_hours", Rounded(history.by_class[model.id] / kHour)}});
  }
  return {{"policy", Name(outcome.strategy.policy)},
          {"tuning", outcome.strategy.Describe()},
          {"mean_completion_seconds", Rounded(outcome.completion.mean)},
          {"p95_completion_seconds", Rounded(outcome.completion.p95)},
          {"mean_waiting_seconds", Rounded(outcome.waiting.mean)},
          {"p95_waiting_seconds", Rounded(outcome.waiting.p95)},
          {"makespan_seconds", Rounded(history.makespan)},
          {"utilisation", Rounded(outcome.utilisation)},
          {"fairness", Rounded(outcome.fairness)},
          {"preemptions", history.preemptions},
          {"moves", history.moves},
          {"jobs_timed_out", outcome.timed_out},
          {"jobs_unfinished", outcome.unfinished},
          {"gpu_hours_by_precision", by_precision},
          {"gpu_hours_by_model", by_model},
          {"gpu_hours_lost", Rounded(history.wasted / kHour)}};
}

}  // namespace

std::string AsText(const Report& report) {
  return absl::StrCat(Setting(report), "\n", Table(report), "\n", PlotAsText(report.outcomes));
}

std::string AsJson(const Report& report) {
  const auto& [cluster, trace, assumed, workload, outcomes] = report;
  const std::vector<Model> models = ModelsOf(cluster.fleet);
  Json json = Figures(outcomes.front(), models);
  json["jobs"] = workload.jobs.size();
  json["jobs_refused"] = workload.refused;
  json["cpu_jobs_left_out"] = trace.cpu_jobs;
  json["unused_columns"] = trace.unused_columns;
  json["load"] = workload.load ? Rounded(*workload.load) : Json();
  json["least_mean_completion_seconds"] = Rounded(workload.least_mean_completion);
  json["seed"] = assumed.seed;
  for (const auto& [id, name, gpus, speed, precisions] : models) {
    json["fleet"].push_back(
        {{"model", name}, {"gpus", gpus}, {"speed", Rounded(speed)}, {"precisions", precisions}});
  }
  json["assumptions"] = {{"jobs_with_own_precision", workload.with_own_precision},
                         {"bf16_only_percent", Rounded(assumed.mix[0])},
                         {"bf16_else_fp16_percent", Rounded(assumed.mix[1])},
                         {"any_precision_percent", Rounded(assumed.mix[2])},
                         {"emulation_slowdown", Rounded(kEmulationSlowdown)},
                         {"fp32_slowdown", Rounded(kFp32Slowdown)},
                         {"saving", Rounded(assumed.saving)},
                         {"save_seconds", Rounded(assumed.save_seconds)},
                         {"restart_seconds", Rounded(assumed.restart_seconds)}};
  Json& compared = json["compared"] = Json::array();
  for (const Outcome& outcome : outcomes.subspan(1)) compared.push_back(Figures(outcome, models));
  return json.dump(2) + "\n";
}

}  // namespace muster::simulator

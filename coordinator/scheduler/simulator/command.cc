#include "coordinator/scheduler/simulator/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "coordinator/scheduler/simulator/machine_list.h"
#include "coordinator/scheduler/simulator/plot.h"
#include "coordinator/scheduler/simulator/report.h"

namespace muster::simulator {
namespace {

struct Request {
  std::string cluster;
  std::string trace;
  std::optional<std::string> plot;
  Assumptions assumptions;
  Policy policy = Policy::kMuster;
  bool compares = false;
  bool no_preemption = false;
  bool no_moves = false;
  bool as_json = false;
};

std::optional<double> NumberIn(std::string_view text, double min, double max) {
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !(value >= min && value <= max)) return std::nullopt;
  return value;
}

bool ReadMix(std::string_view text, std::array<double, 3>& mix) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, ',');
  if (parts.size() != mix.size()) return false;
  for (size_t i = 0; i < mix.size(); ++i) mix[i] = NumberIn(parts[i], 0, 100).value_or(-1000);
  return std::abs(mix[0] + mix[1] + mix[2] - 100) < 0.01;
}

bool ReadSeconds(std::string_view text, double& seconds) {
  const absl::Duration time = ParseDuration(text).value_or(absl::InfiniteDuration());
  seconds = absl::ToDoubleSeconds(time);
  return time <= absl::Hours(24);
}

bool ReadPolicy(std::string_view text, Policy& policy) {
  for (const Policy known : kPolicies) {
    if (absl::EqualsIgnoreCase(text, Name(known))) policy = known;
  }
  return absl::EqualsIgnoreCase(text, Name(policy));
}

void AddFlags(CLI::App& app, Request& request) {
  using Text = const std::string&;
  // `read` returns whether the value is what is `wanted`.
  const auto add = [&](Text names, Text value_name, Text help, Text wanted,
                       const std::function<bool(Text)>& read) {
    const auto take = [=](Text value) {
      if (read(value)) return;
      throw CLI::ValidationError(absl::StrFormat(
          "%s is %s, and must be %s", names.substr(names.find("--")), Quoted(value), wanted));
    };
    app.add_option_function<std::string>(names, take, help + ": " + wanted)->type_name(value_name);
  };
  Assumptions& assumed = request.assumptions;
  app.option_defaults()->take_last();
  app.add_option("--cluster", request.cluster,
                 "`nodes:` with a list of inventories, each with a `count`; or machines as .csv")
      ->type_name("FILE");
  app.add_option("--trace", request.trace, "CSV with the columns arrival_s, gpus and duration_s")
      ->type_name("FILE");
  add("--policy", "NAME", "The scheduler (default muster)", "muster, blind or pinned",
      [&](Text value) { return ReadPolicy(value, request.policy); });
  app.add_flag("--compare", request.compares, "Run the other two policies as well");
  add("--load", "X", "Stretch the arrivals to this share of the fleet's capacity",
      "from 0.01 to 10, such as 0.7 for 70%",
      [&](Text value) { return (assumed.load = NumberIn(value, 0.01, 10)).has_value(); });
  add("--seed", "N", "For what is drawn at random (default 1)", "a whole number from 0 to 2^64 - 1",
      [&](Text value) { return absl::SimpleAtoi(value, &assumed.seed); });
  add("--mix", "A,B,C", "Jobs that take bf16 only, bf16 or else fp16, and any (default 30,40,30)",
      "three percentages that add up to 100, such as 30,40,30",
      [&](Text value) { return ReadMix(value, assumed.mix); });
  add("--saving", "X", "The share of jobs that save when told to stop (default 1)", "from 0 to 1",
      [&](Text value) { return (assumed.saving = NumberIn(value, 0, 1).value_or(-1)) >= 0; });
  const std::string duration = "a duration of up to a day, such as 90s";
  add("--save-time", "D", "How long a save takes (default 60s)", duration,
      [&](Text value) { return ReadSeconds(value, assumed.save_seconds); });
  add("--restart-time", "D", "How long a restart takes (default 120s)", duration,
      [&](Text value) { return ReadSeconds(value, assumed.restart_seconds); });
  app.add_flag("--no-preemption", request.no_preemption, "Under muster, no job is preemptible");
  app.add_flag("--no-moves", request.no_moves, "Under muster, no job has `repick: when_better`");
  app.add_option("--plot", request.plot, "Also write the plot as SVG")->type_name("FILE");
  add("-o,--output", "FORMAT", "The report's format", "text or json",
      [&](Text value) { return (request.as_json = value == "json") || value == "text"; });
}

// Empty if nothing is.
std::string WhatIsWrong(const CLI::App& app, const Request& request) {
  if (const std::vector<std::string> extras = app.remaining(); !extras.empty()) {
    const std::string name = extras.front().substr(0, extras.front().find('='));
    std::vector<std::string> known;
    for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
    const std::string_view nearest = Nearest(name, {known.begin(), known.end()});
    return absl::StrFormat("%s is not a flag of `simulate`; %s", Quoted(name),
                           name.starts_with('-') ? absl::StrFormat("did you mean %s?", nearest)
                                                 : "files go after --cluster and --trace");
  }
  for (const std::string name : {"--cluster", "--trace"}) {
    if (app.count(name) == 0) return name + " FILE is missing; `--help` says what it holds";
  }
  const bool runs_muster = request.policy == Policy::kMuster || request.compares;
  if (runs_muster || (!request.no_preemption && !request.no_moves)) return "";
  return "the baselines never preempt or move a job; leave out --no-preemption and --no-moves";
}

absl::StatusOr<Cluster> LoadCluster(const std::string& path) {
  if (absl::EndsWithIgnoreCase(path, ".csv")) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxMachineListBytes));
    return ParseMachineList(bytes, path);
  }
  ASSIGN_OR_RETURN(config::Document document, config::Document::Load(path));
  return ReadCluster(std::move(document));
}

absl::StatusOr<std::string> Run(const Request& request) {
  ASSIGN_OR_RETURN(const Cluster cluster, LoadCluster(request.cluster));
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(request.trace, kMaxTraceBytes));
  ASSIGN_OR_RETURN(const Trace trace, ParseTrace(bytes, request.trace));
  ASSIGN_OR_RETURN(const Workload workload, Prepare(trace, cluster, request.assumptions));

  std::vector<Policy> policies = {request.policy};
  for (const Policy other : kPolicies) {
    if (other != request.policy && request.compares) policies.push_back(other);
  }
  const std::vector<Strategy> own = {
      {.preempts = !request.no_preemption, .moves = !request.no_moves}};
  std::vector<Outcome> outcomes;
  outcomes.reserve(policies.size());
  for (const Policy policy : policies) {
    outcomes.push_back(Simulate(cluster, workload, request.assumptions,
                                policy == Policy::kMuster ? own : Tunings(policy)));
  }
  if (request.plot) {
    ASSIGN_OR_RETURN(const Fd file, OpenFile(*request.plot, O_WRONLY | O_CREAT | O_TRUNC, 0666));
    RETURN_IF_ERROR(WriteAll(file, PlotAsSvg(outcomes), *request.plot));
  }
  const Report report = {cluster, trace, request.assumptions, workload, outcomes};
  return request.as_json ? AsJson(report) : AsText(report);
}

}  // namespace

absl::StatusOr<std::string> RunCommand(std::span<const std::string> arguments) {
  CLI::App app("Replays a trace of jobs on a described fleet, through Muster's scheduler.");
  app.usage("usage: muster simulate --cluster FILE --trace FILE [flags]")->allow_extras();
  Request request;
  AddFlags(app, request);
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    return app.help();
  } catch (const CLI::ArgumentMismatch&) {
    // Any other flag takes the word that follows it.
    return absl::InvalidArgumentError(Printable(arguments.back()) +
                                      " needs a value; `--help` says which");
  } catch (const CLI::ConversionError&) {
    return absl::InvalidArgumentError("--compare, --no-preemption and --no-moves take no value");
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(Printable(error.what()));
  }
  if (const std::string problem = WhatIsWrong(app, request); !problem.empty()) {
    return absl::InvalidArgumentError(problem);
  }
  absl::StatusOr<std::string> output = Run(request);
  // Every file here is one that the user named.
  return output.ok() ? output : absl::InvalidArgumentError(output.status().message());
}

}  // namespace muster::simulator

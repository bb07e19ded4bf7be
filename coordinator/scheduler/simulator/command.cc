#include "coordinator/scheduler/simulator/command.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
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

constexpr std::string_view kHelp =
    R"(Replays a trace of jobs on a described fleet, through Muster's scheduler.

usage: muster simulate --cluster FILE --trace FILE [flags]

  --cluster FILE       `nodes:` with a list of inventories, each with a `count`; or machines as .csv
  --trace FILE         CSV with the columns arrival_s, gpus and duration_s
  --policy NAME        muster (the default), blind or pinned
  --compare            run the other two policies as well
  --load X             stretch the arrivals to this share of the fleet's capacity, 0.01 to 10
  --seed N             for what is drawn at random (default 1)
  --mix A,B,C          percent of jobs that take bf16 only, bf16 or else fp16, and any (30,40,30)
  --saving X           share of jobs that save when told to stop, 0 to 1 (default 1)
  --save-time D        how long a save takes (default 60s)
  --restart-time D     how long a restart takes (default 120s)
  --no-preemption      under muster, no job is preemptible
  --no-moves           under muster, no job has `repick: when_better`
  --plot FILE          also write the plot as SVG
  -o, --output FORMAT  text or json
)";

const std::vector<std::string_view> kSwitches = {"--compare", "--no-preemption", "--no-moves",
                                                 "--help"};
const std::vector<std::string_view> kValued = {
    "--cluster", "--trace",     "--policy",       "--load", "--seed",  "--mix",
    "--saving",  "--save-time", "--restart-time", "--plot", "--output"};

using Flags = std::map<std::string, std::string, std::less<>>;

absl::StatusOr<Flags> SplitFlags(std::span<const std::string> arguments) {
  Flags flags;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t equals = arguments[i].find('=');
    std::string name = arguments[i].substr(0, equals);
    if (name == "-o") name = "--output";
    if (name == "-h") name = "--help";
    if (std::ranges::count(kSwitches, name) > 0) {
      if (equals != std::string::npos) return absl::InvalidArgumentError(name + " takes no value");
      flags[name];
    } else if (std::ranges::count(kValued, name) == 0) {
      std::vector<std::string_view> known = kValued;
      known.insert(known.end(), kSwitches.begin(), kSwitches.end());
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is not a flag of `simulate`; %s", Quoted(name),
          name.starts_with('-') ? absl::StrFormat("did you mean %s?", Nearest(name, known))
                                : "files go after --cluster and --trace"));
    } else if (equals != std::string::npos) {
      flags[name] = arguments[i].substr(equals + 1);
    } else if (++i < arguments.size()) {
      flags[name] = arguments[i];
    } else {
      return absl::InvalidArgumentError(name + " needs a value; `--help` says which");
    }
  }
  return flags;
}

struct Request {
  Assumptions assumptions;
  Policy policy = Policy::kMuster;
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

// What the flag must be instead; empty if its value was taken.
std::string_view Take(std::string_view name, const std::string& value, Request& request) {
  Assumptions& assumed = request.assumptions;
  if (name == "--policy") {
    const auto* policy = std::ranges::find(kPolicies, absl::AsciiStrToLower(value),
                                           [](Policy p) { return Name(p); });
    if (policy == std::end(kPolicies)) return "muster, blind or pinned";
    request.policy = *policy;
  } else if (name == "--output") {
    if (value != "json" && value != "text") return "text or json";
    request.as_json = value == "json";
  } else if (name == "--load") {
    assumed.load = NumberIn(value, 0.01, 10);
    if (!assumed.load) return "from 0.01 to 10, such as 0.7 for 70%";
  } else if (name == "--seed") {
    if (!absl::SimpleAtoi(value, &assumed.seed)) return "a whole number from 0 to 2^64 - 1";
  } else if (name == "--mix") {
    if (!ReadMix(value, assumed.mix))
      return "three percentages that add up to 100, such as 30,40,30";
  } else if (name == "--saving") {
    assumed.saving = NumberIn(value, 0, 1).value_or(-1);
    if (assumed.saving < 0) return "from 0 to 1";
  } else if (name == "--save-time" || name == "--restart-time") {
    const std::optional<absl::Duration> time = ParseDuration(value);
    if (!time || *time > absl::Hours(24)) return "a duration of up to a day, such as 90s";
    (name == "--save-time" ? assumed.save_seconds : assumed.restart_seconds) =
        absl::ToDoubleSeconds(*time);
  }
  return "";
}

absl::StatusOr<Request> ReadRequest(const Flags& flags) {
  Request request;
  for (const auto& [name, value] : flags) {
    if (const std::string_view wanted = Take(name, value, request); !wanted.empty()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s is %s, and must be %s", name, Quoted(value), wanted));
    }
  }
  for (const std::string_view name : {"--cluster", "--trace"}) {
    if (!flags.contains(name)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s FILE is missing; `--help` says what it holds", name));
    }
  }
  const bool runs_muster = request.policy == Policy::kMuster || flags.contains("--compare");
  if (!runs_muster && (flags.contains("--no-preemption") || flags.contains("--no-moves"))) {
    return absl::InvalidArgumentError(
        "the baselines never preempt or move a job; leave out --no-preemption and --no-moves");
  }
  return request;
}

absl::StatusOr<Cluster> LoadCluster(const std::string& path) {
  if (absl::EndsWithIgnoreCase(path, ".csv")) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxMachineListBytes));
    return ParseMachineList(bytes, path);
  }
  ASSIGN_OR_RETURN(config::Document document, config::Document::Load(path));
  return ReadCluster(std::move(document));
}

absl::StatusOr<std::string> Run(const Flags& flags) {
  ASSIGN_OR_RETURN(const Request request, ReadRequest(flags));
  ASSIGN_OR_RETURN(const Cluster cluster, LoadCluster(flags.at("--cluster")));
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(flags.at("--trace"), kMaxTraceBytes));
  ASSIGN_OR_RETURN(const Trace trace, ParseTrace(bytes, flags.at("--trace")));
  ASSIGN_OR_RETURN(const Workload workload, Prepare(trace, cluster, request.assumptions));

  std::vector<Policy> policies = {request.policy};
  for (const Policy other : kPolicies) {
    if (other != request.policy && flags.contains("--compare")) policies.push_back(other);
  }
  const std::vector<Strategy> own = {
      {.preempts = !flags.contains("--no-preemption"), .moves = !flags.contains("--no-moves")}};
  std::vector<Outcome> outcomes;
  outcomes.reserve(policies.size());
  for (const Policy policy : policies) {
    outcomes.push_back(Simulate(cluster, workload, request.assumptions,
                                policy == Policy::kMuster ? own : Tunings(policy)));
  }
  if (const auto plot = flags.find("--plot"); plot != flags.end()) {
    ASSIGN_OR_RETURN(const Fd file, OpenFile(plot->second, O_WRONLY | O_CREAT | O_TRUNC, 0666));
    RETURN_IF_ERROR(WriteAll(file, PlotAsSvg(outcomes), plot->second));
  }
  const Report report = {cluster, trace, request.assumptions, workload, outcomes};
  return request.as_json ? AsJson(report) : AsText(report);
}

}  // namespace

absl::StatusOr<std::string> RunCommand(std::span<const std::string> arguments) {
  ASSIGN_OR_RETURN(const Flags flags, SplitFlags(arguments));
  if (flags.contains("--help")) return std::string(kHelp);
  absl::StatusOr<std::string> output = Run(flags);
  // Every file here is one that the user named.
  return output.ok() ? output : absl::InvalidArgumentError(output.status().message());
}

}  // namespace muster::simulator

#include "cli/commands/parameters.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/views/moment.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/variables.h"
#include "coordinator/core/spec/validate.h"

namespace muster::cli {
namespace {

using Text = const std::string&;
using Pair = std::pair<std::string, std::string>;

absl::StatusOr<Pair> KeyAndValue(Text text) {
  if (text.find('=') == std::string::npos || text.starts_with('=')) {
    return absl::InvalidArgumentError("must be KEY=VALUE, not " + Quoted(text));
  }
  RETURN_IF_ERROR(CheckUtf8(text));
  return Pair(absl::StrSplit(text, absl::MaxSplits('=', 1)));
}

// What is not a name may well be a value, so it is never repeated.
absl::Status CheckSecretName(Text name) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!name.empty() && std::ranges::all_of(name, fits)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "must be only the secret's name, of letters, digits and underscores; `muster secret set "
      "NAME` reads its value from standard input");
}

absl::Status AddOverride(Arguments& arguments, Text flag, const std::vector<std::string>& path,
                         Text value, bool literal = true) {
  RETURN_IF_ERROR(CheckUtf8(value));
  v1::Override& change = arguments.new_job.overrides.emplace_back();
  change.mutable_path()->Add(path.begin(), path.end());
  change.set_value(value);
  change.set_literal(literal);
  change.set_origin(flag);
  return absl::OkStatus();
}

// NAME=VALUE, or the NAME of one of this process's variables.
absl::StatusOr<Pair> Variable(Text text) {
  if (text.find('=') != std::string::npos) return KeyAndValue(text);
  if (!IsVariableName(text)) {
    return absl::InvalidArgumentError("must be NAME=VALUE or a variable's NAME, not " +
                                      Quoted(text));
  }
  const char* value = std::getenv(text.c_str());
  if (value == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "names ", text, ", which is not set here; export it, or give ", text, "=VALUE"));
  }
  // The value may be a token, so it is not repeated.
  if (!IsUtf8(value)) {
    return absl::InvalidArgumentError(absl::StrCat("names ", text, ", whose value is not UTF-8"));
  }
  return Pair(text, EscapeDollars(value));
}

// `field` is dotted, and ends in ".+" to add to a list.
Parameter FieldFlag(Text flag, Text value_name, Text field, Text help,
                    Offer offer = Offer::kNothing, std::vector<std::string> choices = {}) {
  const auto take = [=](Arguments& arguments, Text value) {
    if (offer == Offer::kSecrets) RETURN_IF_ERROR(CheckSecretName(value));
    return AddOverride(arguments, flag, absl::StrSplit(field, '.'), value);
  };
  return {flag, value_name, help, take, offer, std::move(choices)};
}

}  // namespace

absl::Status CheckUtf8(Text text) {
  if (IsUtf8(text)) return absl::OkStatus();
  return absl::InvalidArgumentError(Quoted(text) + " is not UTF-8");
}

Parameter::Take IntoPath(const std::function<std::string&(Arguments&)>& field) {
  return [field](Arguments& arguments, Text value) {
    if (value.empty()) return absl::InvalidArgumentError("must not be empty");
    field(arguments) = value;
    return absl::OkStatus();
  };
}

Parameter::Take IntoText(std::string Arguments::* field) {
  return [into = IntoPath(field)](Arguments& arguments, Text value) {
    RETURN_IF_ERROR(CheckUtf8(value));
    return into(arguments, value);
  };
}

Parameter Switch(std::string names, bool Arguments::* field, std::string help) {
  return {std::move(names), "", std::move(help), [field](Arguments& arguments, Text /*value*/) {
            arguments.*field = true;
            return absl::OkStatus();
          }};
}

Parameter Number(std::string flag, int max, std::string help,
                 const std::function<void(Arguments&, int)>& set) {
  return {std::move(flag), "N", std::move(help), [max, set](Arguments& arguments, Text text) {
            int number = 0;
            if (!absl::SimpleAtoi(text, &number) || number < 0 || number > max) {
              return absl::InvalidArgumentError(
                  absl::StrCat("must be from 0 to ", max, ", not ", Quoted(text)));
            }
            set(arguments, number);
            return absl::OkStatus();
          }};
}

Parameter Selector(std::string flag, std::string help) {
  return {std::move(flag), "K=V", std::move(help), [](Arguments& arguments, Text text) {
            ASSIGN_OR_RETURN(arguments.selectors.emplace_back(), KeyAndValue(text));
            return absl::OkStatus();
          }};
}

Parameter Moment(std::string flag, std::optional<absl::Time> Arguments::* field, std::string help) {
  return {std::move(flag), "AGO|DATE", std::move(help), [field](Arguments& arguments, Text text) {
            arguments.*field = ParseMoment(text, absl::Now(), absl::LocalTimeZone());
            if (arguments.*field) return absl::OkStatus();
            return absl::InvalidArgumentError(
                R"(must be how long ago, such as 7d or 12h, or a date, such as 2025-03-01 or )"
                R"("2025-03-01 14:00", not )" +
                Quoted(text));
          }};
}

Parameter Rank(std::string help) {
  return Number("--rank", 1'000'000, std::move(help), [](Arguments& to, int n) { to.rank = n; });
}

Parameter ConfigFlag() {
  return {"--config", "FILE",
          "The cluster (default: $MUSTER_CONFIG, or ~/.config/muster/config.yaml)",
          IntoPath(&Arguments::config), Offer::kFiles};
}

Parameter OutputFlag(bool allows_csv) {
  std::vector<std::string> formats = {"json", "text"};
  if (allows_csv) formats.emplace_back("csv");
  const auto take = [=](Arguments& arguments, Text text) {
    const std::string format = absl::AsciiStrToLower(text);
    arguments.json = format == "json";
    arguments.csv = format == "csv";
    if (std::ranges::count(formats, format) > 0) return absl::OkStatus();
    return absl::InvalidArgumentError(allows_csv ? "must be json, csv or text"
                                                 : "must be json or text");
  };
  return {"-o,--output",
          allows_csv ? "json|csv" : "json",
          allows_csv ? "Print it all as JSON or CSV" : "Print the API's message as JSON",
          take,
          Offer::kNothing,
          formats};
}

Parameter CsvFlag() { return Switch("--csv", &Arguments::csv, "The same as -o csv"); }

Parameter RequestIdFlag() {
  return {"--request-id", "ID", "A repeat with this id queues nothing new",
          [](Arguments& arguments, Text id) {
            arguments.new_job.request_id = id;
            return CheckUtf8(id);
          }};
}

Parameter JobWord(Offer offer) {
  const bool takes_sweep =
      offer == Offer::kJobsAndSweeps || offer == Offer::kUnfinishedJobsAndSweeps;
  return {.names = "JOB",
          .help = takes_sweep ? "A job or a sweep: its id, or a name, which means the newest"
                              : "An id, or a name, which means the newest job of that name",
          .take = IntoText(&Arguments::job),
          .offer = offer,
          .count = Parameter::Count::kRequired};
}

Parameter SecretWord() {
  return {.names = "NAME",
          .help = "The variable that jobs find it in",
          .take =
              [](Arguments& arguments, Text name) {
                arguments.name = name;
                return CheckSecretName(name);
              },
          .offer = Offer::kSecrets,
          .count = Parameter::Count::kRequired};
}

std::vector<Parameter> JobFlags(const std::vector<Parameter>& more) {
  std::vector<Parameter> flags = {
      FieldFlag("--name", "NAME", "name", "What to call the job (default: its script's name)"),
      FieldFlag("--gpus", "N|all|MIN-MAX", "resources.gpus", "GPUs in all, one rank each"),
      FieldFlag("--nodes", "N", "resources.nodes", "Spread it over exactly this many nodes"),
      FieldFlag("--procs", "N", "resources.procs", "Ranks of a CPU job"),
      FieldFlag("--precision", "A,B", "precision", "Acceptable ones, best first: bf16, fp16, fp32",
                Offer::kNothing, {"auto", "bf16", "fp16", "fp32"}),
      FieldFlag("--queue", "NAME", "queue", "Whose share it uses (default: default)",
                Offer::kQueues),
      FieldFlag("--priority", "N", "priority", "Higher ones start first"),
      FieldFlag("--restarts", "N", "restarts", "New attempts after its own failures"),
      FieldFlag("--time-limit", "DURATION", "time_limit", "Stop it after running this long"),
      FieldFlag("--checkpoint-dir", "DIR", "checkpoint_dir",
                "Where it saves: in the workdir, or on a shared disk", Offer::kFiles),
      FieldFlag("--resume-command", "LINE", "resume_command",
                "What to run instead, once it has saved something"),
      FieldFlag("--secret", "NAME", "secrets.+", "Give the ranks this secret; may be repeated",
                Offer::kSecrets),
      FieldFlag("--after", "JOB", "after.+", "Start once this has succeeded; may be repeated",
                Offer::kJobsAndSweeps),
      {"--env", "NAME[=VALUE]", "A variable for every rank, by default yours; may be repeated",
       [](Arguments& arguments, Text text) {
         ASSIGN_OR_RETURN(const Pair pair, Variable(text));
         return AddOverride(arguments, "--env", {"env", pair.first}, pair.second);
       }},
      {"--set", "a.b=VALUE", "Any other field of the job file; may be repeated",
       [](Arguments& arguments, Text text) {
         ASSIGN_OR_RETURN(const Pair pair, KeyAndValue(text));
         std::vector<std::string> path = absl::StrSplit(pair.first, '.');
         // A sweep's axis may have a dot in its name, as trainer.seed does.
         if (path.front() == "sweep") path = absl::StrSplit(pair.first, absl::MaxSplits('.', 1));
         return AddOverride(arguments, "--set", path, pair.second, /*literal=*/false);
       }},
      {"--wait-for-hardware", "", "Queue it even if no known node could run it",
       [](Arguments& arguments, Text /*value*/) {
         arguments.new_job.wait_for_hardware = true;
         return absl::OkStatus();
       }}};
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

std::vector<Parameter> NewJob(std::vector<Parameter> more) {
  more.insert(
      more.begin(),
      {{"JOB.yaml", "", "A job file, which the flags override",
        IntoPath([](Arguments& to) -> auto& { return to.new_job.file; }), Offer::kFiles},
       {"--workdir", "DIR", "The folder to send along (default: this one)",
        IntoPath([](Arguments& to) -> auto& { return to.new_job.workdir; }), Offer::kFiles}});
  return JobFlags(more);
}

}  // namespace muster::cli

#include "cli/parser/flags.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/parser/moment.h"

namespace muster::cli {
namespace {

absl::Status CheckNotEmpty(Text value) {
  return value.empty() ? absl::InvalidArgumentError("must not be empty") : absl::OkStatus();
}

}  // namespace

absl::Status CheckUtf8(Text text) {
  if (IsUtf8(text)) return absl::OkStatus();
  return absl::InvalidArgumentError(Quoted(text) + " is not UTF-8");
}

absl::Status CheckSecretName(Text name) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!name.empty() && std::ranges::all_of(name, fits)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "must be only the secret's name, of letters, digits and underscores; `muster secret set "
      "NAME` reads its value from standard input");
}

absl::StatusOr<std::pair<std::string, std::string>> KeyAndValue(Text text) {
  if (text.find('=') == std::string::npos || text.starts_with('=')) {
    return absl::InvalidArgumentError("must be KEY=VALUE, not " + Quoted(text));
  }
  RETURN_IF_ERROR(CheckUtf8(text));
  return std::pair<std::string, std::string>(absl::StrSplit(text, absl::MaxSplits('=', 1)));
}

Parameter Switch(Text names, bool& field, Text help) {
  return {names, "", help, [&field](Text /*value*/) {
            field = true;
            return absl::OkStatus();
          }};
}

Parameter TextValue(Text names, Text value_name, std::string& field, Text help,
                    Completion completion) {
  const auto take = [&field](Text value) {
    RETURN_IF_ERROR(CheckUtf8(value));
    return CheckNotEmpty(field = value);
  };
  return {names, value_name, help, take, completion};
}

Parameter PathValue(Text names, Text value_name, std::string& field, Text help) {
  const auto take = [&field](Text value) { return CheckNotEmpty(field = value); };
  return {names, value_name, help, take, Completion::kFiles};
}

Parameter Words(Text name, std::vector<std::string>& field, Text help, Completion completion) {
  const auto take = [&field](Text word) {
    RETURN_IF_ERROR(CheckUtf8(word));
    if (std::ranges::count(field, word) == 0) field.push_back(word);
    return CheckNotEmpty(word);
  };
  return {name, "", help, take, completion, {}, Parameter::Count::kAny};
}

Parameter Number(Text flag, std::optional<int>& field, Text help, int max) {
  return {flag, "N", help, [&field, max](Text text) {
            if (absl::SimpleAtoi(text, &field.emplace()) && field >= 0 && field <= max)
              return absl::OkStatus();
            return absl::InvalidArgumentError(
                absl::StrCat("must be from 0 to ", max, ", not ", Quoted(text)));
          }};
}

Parameter Selector(Text flag, google::protobuf::Map<std::string, std::string>& field, Text help) {
  return {flag, "K=V", help, [&field](Text text) {
            ASSIGN_OR_RETURN(const auto pair, KeyAndValue(text));
            field[pair.first] = pair.second;
            return absl::OkStatus();
          }};
}

Parameter Moment(Text flag, std::optional<absl::Time>& field, Text help) {
  return {flag, "AGO|DATE", help, [&field](Text text) {
            field = ParseMoment(text, absl::Now(), absl::LocalTimeZone());
            if (field) return absl::OkStatus();
            return absl::InvalidArgumentError(
                R"(must be how long ago, such as 7d or 12h, or a date, such as 2025-03-01 or )"
                R"("2025-03-01 14:00", not )" +
                Quoted(text));
          }};
}

Parameter::Take CommandWords(std::vector<std::string>& field) {
  return [&field](Text word) { return CheckUtf8(field.emplace_back(word)); };
}

Parameter Required(Parameter parameter) {
  parameter.count = Parameter::Count::kRequired;
  return parameter;
}

Parameter OneOf(std::vector<std::string> choices, Parameter parameter) {
  parameter.choices = std::move(choices);
  return parameter;
}

Parameter OutputFlag(Format& format, bool allows_csv) {
  std::vector<std::string> names = {"text", "json"};  // By Format.
  if (allows_csv) names.emplace_back("csv");
  const auto take = [&format, names, allows_csv](Text text) {
    const auto found = std::ranges::find(names, absl::AsciiStrToLower(text));
    if (found == names.end()) {
      return absl::InvalidArgumentError(allows_csv ? "must be json, csv or text"
                                                   : "must be json or text");
    }
    format = static_cast<Format>(found - names.begin());
    return absl::OkStatus();
  };
  return {.names = "-o,--output",
          .value_name = allows_csv ? "json|csv" : "json",
          .help = allows_csv ? "Print it all as JSON or CSV" : "Print the API's message as JSON",
          .take = take,
          .choices = names,
          .scope = Parameter::Scope::kCommon};
}

Parameter CsvFlag(Format& format) {
  const auto take = [&format](Text /*value*/) {
    if (std::exchange(format, Format::kCsv) != Format::kJson) return absl::OkStatus();
    return absl::InvalidArgumentError("give either `--csv` or `-o json`, not both");
  };
  return {.names = "--csv",
          .help = "The same as -o csv",
          .take = take,
          .scope = Parameter::Scope::kCommon};
}

Parameter LimitFlag(std::optional<int>& limit) {
  return Number("--limit", limit, "At most this many; 0 for all (default: 50, and all in JSON)");
}

Parameter JobWord(std::string& job, Completion completion) {
  const bool takes_sweep = completion == Completion::kJobsAndSweeps ||
                           completion == Completion::kUnfinishedJobsAndSweeps;
  Parameter word =
      Required(TextValue("JOB", "", job,
                         takes_sweep ? "A job or a sweep: its id, or a name, which means the newest"
                                     : "An id, or a name, which means the newest job of that name",
                         completion));
  word.scope = Parameter::Scope::kCommon;
  return word;
}

}  // namespace muster::cli

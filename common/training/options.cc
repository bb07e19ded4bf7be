#include "common/training/options.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

using Problem = std::optional<std::string>;
using Error = std::optional<TrainerOptionError>;

constexpr size_t kMostTextBytes = 4096;
constexpr size_t kMostListEntries = 1000;

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// There is a ReadOption for each type that an option can have.
template <typename Number>
  requires std::is_arithmetic_v<Number>
Problem ReadOption(const TrainerOption& option, std::string_view text, Number& value) {
  const std::optional<Number> number = ParseNumber<Number>(text);
  const std::string range = absl::StrCat("between ", option.least, " and ", option.most, ", not ");
  if (!number) {
    return absl::StrCat("must be a ", std::is_integral_v<Number> ? "whole " : "", "number ", range,
                        Quoted(text));
  }
  if (std::isnan(*number) || number < ParseNumber<Number>(option.least) ||
      number > ParseNumber<Number>(option.most)) {
    return absl::StrCat("must be ", range, text);
  }
  value = *number;
  return std::nullopt;
}

template <typename Choice>
  requires std::is_enum_v<Choice>
Problem ReadOption(const TrainerOption& /*option*/, std::string_view text, Choice& value) {
  const auto words = OptionWords(value);
  const auto word = std::ranges::find(words, absl::AsciiStrToLower(text));
  if (word == words.end()) {
    return absl::StrCat(Quoted(text), " is not supported: choose from ",
                        absl::StrJoin(words, ", "));
  }
  value = static_cast<Choice>(word - words.begin());
  return std::nullopt;
}

Problem ReadOption(const TrainerOption& /*option*/, std::string_view text, bool& value) {
  value = absl::EqualsIgnoreCase(text, "true");
  if (value || absl::EqualsIgnoreCase(text, "false")) return std::nullopt;
  return "must be true or false, not " + Quoted(text);
}

Problem ReadOption(const TrainerOption& /*option*/, std::string_view text, std::string& value) {
  if (text.empty()) return "must not be empty";
  if (text.size() > kMostTextBytes) {
    return absl::StrCat("must have at most ", kMostTextBytes, " bytes");
  }
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    return "must not hold control characters";
  }
  value = text;
  return std::nullopt;
}

Problem AddToList(const TrainerOption& option, std::string_view text,
                  std::vector<std::string>& list) {
  for (const std::string_view entry : absl::StrSplit(text, ',')) {
    if (list.size() == kMostListEntries) {
      return absl::StrCat("must have at most ", kMostListEntries, " entries");
    }
    const Problem problem =
        ReadOption(option, absl::StripAsciiWhitespace(entry), list.emplace_back());
    if (problem) return "has an entry that " + *problem;
  }
  return std::nullopt;
}

Problem ReadOption(const TrainerOption& option, std::string_view text,
                   std::vector<std::string>& value) {
  value.clear();
  return AddToList(option, text, value);
}

Problem ReadOption(const TrainerOption& /*option*/, std::string_view text,
                   CheckpointInterval& value) {
  // A bare number is steps here, and never seconds.
  if (text.find_first_not_of("0123456789. ") == std::string_view::npos) {
    value = {.steps = ParseNumber<int64_t>(text)};
    if (value.steps >= 1 && value.steps <= kMostTrainingSteps) return std::nullopt;
  } else if (const std::optional<absl::Duration> duration = ParseDuration(text)) {
    value = {.seconds = absl::ToDoubleSeconds(*duration)};
    if (*duration >= absl::Seconds(1) && *duration <= absl::Hours(168)) return std::nullopt;
  } else if (absl::StrContains(text, ':')) {
    return ProblemWithDuration(text, Quoted(text));
  }
  return "must be a number of steps such as 100, or a duration from 1s to 168h such as 10m or "
         "1h30m, not " +
         Quoted(text);
}

template <typename Value>
Problem ReadOption(const TrainerOption& option, std::string_view text,
                   std::optional<Value>& value) {
  return ReadOption(option, text, value.emplace());
}

template <auto kMember>
Problem SetMember(const TrainerOption& option, std::string_view text, TrainerOptions& options) {
  return ReadOption(option, text, options.*kMember);
}

constexpr TrainerOption kOptions[] = {
#include "common/training/option_table.inc"
    // Only a flag: the coordinator gives the operator's list, which a job must not replace.
    {.name = "trusted_models",
     .set = [](const TrainerOption& option, std::string_view text,
               TrainerOptions& options) { return AddToList(option, text, options.trusted_models); },
     .help = "Patterns such as owner/*. Any other model is refused."},
};

Error Forbid(const TrainerOptions& options, std::initializer_list<const char*> names,
             const std::string& problem) {
  for (const char* name : names) {
    if (options.given.contains(name)) return {{name, problem}};
  }
  return std::nullopt;
}

Error CheckData(const TrainerOptions& options) {
  if (options.data.empty()) return {{"data", "is required: name the file to train on"}};
  if (!options.messages_column.empty()) {
    return Forbid(options, {"text_column", "prompt_column", "completion_column"},
                  "cannot be combined with messages_column: give one of them");
  }
  if (options.text_column.empty()) return std::nullopt;
  return Forbid(options, {"prompt_column", "completion_column"},
                "cannot be combined with text_column: give one of them");
}

Error CheckModel(const TrainerOptions& options) {
  if (!options.is_tiny()) {
    return Forbid(options, {"layers", "width", "heads"},
                  "applies only to the model tiny: another model has its own shape");
  }
  if (options.method != Method::kFull) {
    return {{"method", absl::StrCat(Name(options.method),
                                    " needs a pretrained model: set model, or use full")}};
  }
  if (options.sequence_length > kMostTinySequenceLength) {
    return {{"sequence_length", absl::StrCat("must be between 2 and ", kMostTinySequenceLength,
                                             " for tiny, not ", options.sequence_length)}};
  }
  // Rotary positions turn a head's values in pairs.
  if (options.width % (2 * options.heads) != 0) {
    return {{"width", absl::StrCat("must be a multiple of ", 2 * options.heads,
                                   " (twice heads), not ", options.width)}};
  }
  return Forbid(options, {"revision", "messages_column"},
                "does not apply to tiny: set model to a pretrained one");
}

Error CheckMethod(const TrainerOptions& options) {
  if (options.method != Method::kFull) return std::nullopt;
  return Forbid(options, {"lora_rank", "lora_alpha", "lora_dropout", "lora_targets", "output"},
                "applies only to the methods lora and qlora: remove it, or set method");
}

Error CheckLengths(const TrainerOptions& options) {
  if (options.epochs && options.steps) {
    return {{"steps", "cannot be combined with epochs: give one of them"}};
  }
  if (options.steps && options.warmup_steps > options.steps) {
    return {{"warmup_steps", absl::StrCat("must be at most steps (", *options.steps, "), not ",
                                          *options.warmup_steps)}};
  }
  if (options.micro_batch_size > options.batch_size) {
    return {{"micro_batch_size", absl::StrCat("must be at most batch_size (", options.batch_size,
                                              "), not ", *options.micro_batch_size)}};
  }
  return std::nullopt;
}

}  // namespace

std::span<const TrainerOption> TrainerOptionList() { return kOptions; }

std::optional<TrainerOptionError> SetTrainerOption(TrainerOptions& options, std::string_view name,
                                                   std::string_view text) {
  const TrainerOption* option = std::ranges::find(kOptions, name, &TrainerOption::name);
  const Problem problem = option == std::end(kOptions) ? "is not an option of the trainer"
                                                       : option->set(*option, text, options);
  if (problem) return {{std::string(name), *problem}};
  options.given.emplace(name);
  return std::nullopt;
}

TrainerOptions WithModelDefaults(TrainerOptions options) {
  if (options.is_tiny()) return options;
  for (const TrainerOption& option : kOptions) {
    if (option.pretrained_default.empty() || options.given.contains(option.name)) continue;
    option.set(option, option.pretrained_default, options);
  }
  return options;
}

std::optional<TrainerOptionError> CheckTrainerOptions(const TrainerOptions& options) {
  const TrainerOptions filled_in = WithModelDefaults(options);
  for (const auto check : {CheckData, CheckModel, CheckMethod, CheckLengths}) {
    if (Error error = check(filled_in)) return error;
  }
  return std::nullopt;
}

}  // namespace muster

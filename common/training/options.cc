#include "common/training/options.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

namespace muster {
namespace {

using Problem = std::optional<std::string>;

constexpr int64_t kMaxSteps = 1'000'000'000;

std::string Quoted(std::string_view value) { return '"' + std::string(value) + '"'; }

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

template <typename Number>
std::string ToText(Number number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

template <typename Number, typename Field>
Problem SetNumber(Field& field, std::string_view value, Number least, Number most) {
  const std::optional<Number> number = ParseNumber<Number>(value);
  const std::string range = "between " + ToText(least) + " and " + ToText(most) + ", not ";
  if (!number) {
    return (std::is_integral_v<Number> ? "must be a whole number " : "must be a number ") + range +
           Quoted(value);
  }
  if (std::isnan(*number) || *number < least || *number > most) {
    return "must be " + range + std::string(value);
  }
  field = Number{*number};
  return std::nullopt;
}

template <auto kField, int64_t kLeast, int64_t kMost>
Problem SetInteger(TrainerOptions& options, std::string_view value) {
  return SetNumber(options.*kField, value, kLeast, kMost);
}

Problem RequireOnly(std::string_view supported, std::string_view value) {
  if (value == supported) return std::nullopt;
  return Quoted(value) + " is not supported: the only choice is " + Quoted(supported);
}

// Reads "90s", "10m", "1.5h" and "1h30m".
std::optional<double> ParseSeconds(std::string_view text) {
  double seconds = 0;
  while (!text.empty()) {
    const size_t unit = text.find_first_not_of("0123456789.");
    if (unit == std::string_view::npos) return std::nullopt;
    const std::optional<double> amount = ParseNumber<double>(text.substr(0, unit));
    const size_t unit_index = std::string_view("smh").find(text[unit]);
    if (!amount || unit_index == std::string_view::npos) return std::nullopt;
    seconds += *amount * std::array{1, 60, 3600}[unit_index];
    text.remove_prefix(unit + 1);
  }
  return seconds;
}

Problem SetCheckpointEvery(TrainerOptions& options, std::string_view value) {
  constexpr double kWeek = 7 * 24 * 3600;
  if (const auto steps = ParseNumber<int64_t>(value); steps && *steps >= 1 && *steps <= kMaxSteps) {
    options.checkpoint_every_steps = steps;
    return std::nullopt;
  }
  if (const auto seconds = ParseSeconds(value); seconds && *seconds >= 1 && *seconds <= kWeek) {
    options.checkpoint_every_steps.reset();
    options.checkpoint_every_seconds = *seconds;
    return std::nullopt;
  }
  return "must be a number of steps such as 100, or a duration from 1s to 168h such as 10m or "
         "1h30m, not " +
         Quoted(value);
}

struct Option {
  TrainerOptionHelp help;
  Problem (*set)(TrainerOptions& options, std::string_view value);
};

constexpr Option kOptions[] = {
    {{"model", "what to train: tiny, a byte-level GPT from scratch"},
     [](TrainerOptions&, std::string_view value) { return RequireOnly("tiny", value); }},
    {{"data", "the text file to train on (required)"},
     [](TrainerOptions& options, std::string_view value) {
       options.data = value;
       return Problem();
     }},
    {{"method", "which weights to train: full"},
     [](TrainerOptions&, std::string_view value) { return RequireOnly("full", value); }},
    {{"epochs", "passes over the text; may be a fraction"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.epochs, value, 0.001, 10000.0);
     }},
    {{"steps", "optimizer steps, in place of epochs (default: a short run that suits the text)"},
     SetInteger<&TrainerOptions::steps, 1, kMaxSteps>},
    {{"batch_size", "sequences per step, over all ranks (default 16)"},
     SetInteger<&TrainerOptions::batch_size, 1, 65536>},
    {{"micro_batch_size", "most sequences that a rank runs at once (default: 32768 tokens' worth)"},
     SetInteger<&TrainerOptions::micro_batch_size, 1, 65536>},
    {{"sequence_length", "bytes per sequence (default 64)"},
     SetInteger<&TrainerOptions::sequence_length, 2, 8192>},
    {{"learning_rate", "the peak learning rate (default 0.003)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.learning_rate, value, 1e-9, 1.0);
     }},
    {{"warmup_steps", "steps to reach the peak (default: a tenth of the run, at most 1000)"},
     SetInteger<&TrainerOptions::warmup_steps, 0, kMaxSteps>},
    {{"weight_decay", "AdamW's decay of the matrices (default 0.1)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.weight_decay, value, 0.0, 1.0);
     }},
    {{"clip_norm", "the limit on the gradient's norm; 0 for none (default 1)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.clip_norm, value, 0.0, 1000.0);
     }},
    {{"validation_split", "the share of the text that is held out; 0 for none (default 0.05)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.validation_split, value, 0.0, 0.5);
     }},
    {{"seed", "fixes the first weights, the order of the data and the sample (default 1)"},
     SetInteger<&TrainerOptions::seed, 0, std::numeric_limits<int64_t>::max()>},
    {{"checkpoint_every", "a number of steps, or a duration such as 90s or 1h30m (default 10m)"},
     SetCheckpointEvery},
    {{"layers", "transformer blocks (default 2)"}, SetInteger<&TrainerOptions::layers, 1, 48>},
    {{"width", "the size of a token's vector (default 128)"},
     SetInteger<&TrainerOptions::width, 8, 2048>},
    {{"heads", "attention heads; each takes an even share of the width (default 4)"},
     SetInteger<&TrainerOptions::heads, 1, 64>},
};

}  // namespace

std::span<const TrainerOptionHelp> TrainerOptionList() {
  static constexpr auto kList = [] {
    std::array<TrainerOptionHelp, std::size(kOptions)> list;
    for (size_t i = 0; i < list.size(); ++i) list[i] = kOptions[i].help;
    return list;
  }();
  return kList;
}

std::optional<TrainerOptionError> SetTrainerOption(TrainerOptions& options, std::string_view name,
                                                   std::string_view value) {
  for (const Option& option : kOptions) {
    if (option.help.name != name) continue;
    Problem problem = option.set(options, value);
    if (!problem) return std::nullopt;
    return TrainerOptionError{std::string(name), std::move(*problem)};
  }
  return TrainerOptionError{std::string(name), "is not an option of the trainer"};
}

std::optional<TrainerOptionError> CheckTrainerOptions(const TrainerOptions& options) {
  if (options.data.empty()) {
    return TrainerOptionError{"data", "is required: name the text file to train on"};
  }
  if (options.epochs && options.steps) {
    return TrainerOptionError{"steps", "cannot be combined with epochs: give one of them"};
  }
  if (options.steps && options.warmup_steps > options.steps) {
    return TrainerOptionError{"warmup_steps", "must be at most steps (" + ToText(*options.steps) +
                                                  "), not " + ToText(*options.warmup_steps)};
  }
  if (options.micro_batch_size > options.batch_size) {
    return TrainerOptionError{"micro_batch_size", "must be at most batch_size (" +
                                                      ToText(options.batch_size) + "), not " +
                                                      ToText(*options.micro_batch_size)};
  }
  // Rotary positions turn a head's values in pairs.
  if (options.width % (2 * options.heads) != 0) {
    return TrainerOptionError{"width", "must be a multiple of " + ToText(2 * options.heads) +
                                           " (twice heads), not " + ToText(options.width)};
  }
  return std::nullopt;
}

}  // namespace muster

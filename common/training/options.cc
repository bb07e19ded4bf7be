#include "common/training/options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "common/training/strings.h"

namespace muster {
namespace {

using Problem = std::optional<std::string>;

constexpr size_t kMostTextBytes = 4096;
constexpr size_t kMostListEntries = 1000;

// In the order of their enums.
constexpr std::array<std::string_view, 3> kMethods = {"full", "lora", "qlora"};
constexpr std::array<std::string_view, 4> kDataFormats = {"auto", "text", "jsonl", "csv"};
constexpr std::array<std::string_view, 2> kOutputs = {"adapter", "merged"};
constexpr std::array<std::string_view, 2> kMemoryModes = {"auto", "manual"};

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
           Excerpt(value);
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

template <auto kField, const auto& kNames>
Problem SetChoice(TrainerOptions& options, std::string_view value) {
  const auto name = std::ranges::find(kNames, AsciiLower(value));
  if (name == kNames.end()) {
    return Excerpt(value) + " is not supported: choose from " +
           Joined({kNames.begin(), kNames.end()});
  }
  using Choice = std::remove_reference_t<decltype(options.*kField)>;
  options.*kField = static_cast<Choice>(name - kNames.begin());
  return std::nullopt;
}

template <auto kField>
Problem SetFlag(TrainerOptions& options, std::string_view value) {
  const std::string word = AsciiLower(value);
  if (word != "true" && word != "false") return "must be true or false, not " + Excerpt(value);
  options.*kField = word == "true";
  return std::nullopt;
}

Problem CheckText(std::string_view value) {
  if (value.empty()) return "must not be empty";
  if (value.size() > kMostTextBytes)
    return "must have at most " + ToText(kMostTextBytes) + " bytes";
  if (std::ranges::any_of(value, [](unsigned char c) { return c < ' '; })) {
    return "must not hold control characters";
  }
  return std::nullopt;
}

template <auto kField>
Problem SetText(TrainerOptions& options, std::string_view value) {
  if (Problem problem = CheckText(value)) return problem;
  options.*kField = value;
  return std::nullopt;
}

Problem AddToList(std::vector<std::string>& list, std::string_view value) {
  for (size_t start = 0; start <= value.size();) {
    const size_t end = std::min(value.find(',', start), value.size());
    const std::string_view entry = Trimmed(value.substr(start, end - start));
    if (Problem problem = CheckText(entry)) return "has an entry that " + *problem;
    if (list.size() == kMostListEntries) {
      return "must have at most " + ToText(kMostListEntries) + " entries";
    }
    list.emplace_back(entry);
    start = end + 1;
  }
  return std::nullopt;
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
  if (const auto steps = ParseNumber<int64_t>(value);
      steps && *steps >= 1 && *steps <= kMostTrainingSteps) {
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
         Excerpt(value);
}

struct Option {
  TrainerOptionHelp help;
  Problem (*set)(TrainerOptions& options, std::string_view value);
};

constexpr Option kOptions[] = {
    {{"model", "a hub name, a folder, or tiny for a byte-level GPT from scratch (default tiny)"},
     SetText<&TrainerOptions::model>},
    {{"revision", "the hub model's branch, tag or commit (default main)"},
     SetText<&TrainerOptions::revision>},
    {{"trusted_models", "patterns such as owner/*; any other model is refused"},
     [](TrainerOptions& options, std::string_view value) {
       return AddToList(options.trusted_models, value);
     }},
    {{"data", "the text, JSON Lines or CSV file to train on (required)"},
     SetText<&TrainerOptions::data>},
    {{"data_format", "auto, text, jsonl or csv (default auto: by the file's name)"},
     SetChoice<&TrainerOptions::data_format, kDataFormats>},
    {{"text_column", "the column of whole texts (default text)"},
     SetText<&TrainerOptions::text_column>},
    {{"prompt_column", "the column of prompts (default prompt)"},
     SetText<&TrainerOptions::prompt_column>},
    {{"completion_column", "the column of completions (default completion)"},
     SetText<&TrainerOptions::completion_column>},
    {{"messages_column", "the column of chat messages (default messages)"},
     SetText<&TrainerOptions::messages_column>},
    {{"packing", "true: examples share sequences; false: each is padded (default true)"},
     SetFlag<&TrainerOptions::packing>},
    {{"validation_split", "the share of the data that is held out; 0 for none (default 0.05)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.validation_split, value, 0.0, 0.5);
     }},
    {{"method", "full, lora or qlora (default lora; tiny: full)"},
     SetChoice<&TrainerOptions::method, kMethods>},
    {{"lora_rank", "the rank of LoRA's matrices (default 16)"},
     SetInteger<&TrainerOptions::lora_rank, 1, 1024>},
    {{"lora_alpha", "LoRA's update is scaled by this over the rank (default twice the rank)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.lora_alpha, value, 0.001, 4096.0);
     }},
    {{"lora_dropout", "the share of LoRA's inputs that are dropped (default 0)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.lora_dropout, value, 0.0, 0.9);
     }},
    {{"lora_targets", "the layers to adapt, such as q_proj,v_proj (default all-linear)"},
     [](TrainerOptions& options, std::string_view value) {
       options.lora_targets.clear();
       return AddToList(options.lora_targets, value);
     }},
    {{"output", "what LoRA leaves: adapter or merged (default adapter)"},
     SetChoice<&TrainerOptions::output, kOutputs>},
    {{"epochs", "passes over the data; may be a fraction (default 3; tiny: a short run)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.epochs, value, 0.001, 10000.0);
     }},
    {{"steps", "optimizer steps, in place of epochs"},
     SetInteger<&TrainerOptions::steps, 1, kMostTrainingSteps>},
    {{"batch_size", "sequences per step, over all ranks (default 8; tiny: 16)"},
     SetInteger<&TrainerOptions::batch_size, 1, 65536>},
    {{"sequence_length", "tokens per sequence (default 1024; tiny: 64)"},
     SetInteger<&TrainerOptions::sequence_length, 2, 131072>},
    {{"learning_rate", "the peak learning rate (default 2e-4; full: 2e-5; tiny: 0.003)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.learning_rate, value, 1e-9, 1.0);
     }},
    {{"warmup_steps", "steps to reach the peak (default: a tenth of the run, at most 1000)"},
     SetInteger<&TrainerOptions::warmup_steps, 0, kMostTrainingSteps>},
    {{"weight_decay", "AdamW's decay of the matrices (default 0; tiny: 0.1)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.weight_decay, value, 0.0, 1.0);
     }},
    {{"clip_norm", "the limit on the gradient's norm; 0 for none (default 1)"},
     [](TrainerOptions& options, std::string_view value) {
       return SetNumber(options.clip_norm, value, 0.0, 1000.0);
     }},
    {{"seed", "fixes the first weights, the order of the data and dropout (default 1)"},
     SetInteger<&TrainerOptions::seed, 0, std::numeric_limits<int64_t>::max()>},
    {{"memory", "auto: use what it takes to fit the device; manual: only what is set"},
     SetChoice<&TrainerOptions::memory, kMemoryModes>},
    {{"micro_batch_size", "most sequences that a rank runs at once (default: what fits)"},
     SetInteger<&TrainerOptions::micro_batch_size, 1, 65536>},
    {{"gradient_checkpointing", "true: compute activations again in place of keeping them"},
     SetFlag<&TrainerOptions::gradient_checkpointing>},
    {{"shard_optimizer", "true: each rank holds a share of the optimizer's state"},
     SetFlag<&TrainerOptions::shard_optimizer>},
    {{"offload_optimizer", "true: a GPU's optimizer state lies in host memory"},
     SetFlag<&TrainerOptions::offload_optimizer>},
    {{"checkpoint_every", "a number of steps, or a duration such as 90s or 1h30m (default 10m)"},
     SetCheckpointEvery},
    {{"keep_checkpoints", "how many of the newest checkpoints stay (default 3)"},
     SetInteger<&TrainerOptions::keep_checkpoints, 1, 1000>},
    {{"layers", "tiny's transformer blocks (default 2)"},
     SetInteger<&TrainerOptions::layers, 1, 48>},
    {{"width", "the size of a token's vector in tiny (default 128)"},
     SetInteger<&TrainerOptions::width, 8, 2048>},
    {{"heads", "tiny's attention heads; each takes an even share of the width (default 4)"},
     SetInteger<&TrainerOptions::heads, 1, 64>},
};

}  // namespace

std::string_view Name(Method method) { return kMethods[static_cast<size_t>(method)]; }
std::string_view Name(DataFormat format) { return kDataFormats[static_cast<size_t>(format)]; }
std::string_view Name(OutputKind output) { return kOutputs[static_cast<size_t>(output)]; }
std::string_view Name(MemoryMode mode) { return kMemoryModes[static_cast<size_t>(mode)]; }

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
    if (problem) return TrainerOptionError{std::string(name), std::move(*problem)};
    options.given.emplace(name);
    return std::nullopt;
  }
  return TrainerOptionError{std::string(name), "is not an option of the trainer"};
}

}  // namespace muster

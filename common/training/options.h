// The built-in trainer's options, which TrainerSpec in proto/muster/v1/job.proto declares. The
// coordinator checks a job's `trainer:` block with the same code that reads the trainer's flags.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/declared_options.h"

namespace muster {

inline constexpr int64_t kMostTrainingSteps = 1'000'000'000;
inline constexpr int64_t kMostTinySequenceLength = 8192;

// As users write it.
template <typename Choice>
  requires requires(Choice choice) { OptionWords(choice); }
std::string_view Name(Choice choice) {
  return OptionWords(choice)[static_cast<size_t>(choice)];
}

// The initial values suit `tiny`. ResolveOptions, in defaults.h, replaces them for other models.
// Of the options about memory, obey PlanMemory's plan and not the values here.
struct TrainerOptions : DeclaredOptions {
  bool is_tiny() const { return model == "tiny"; }

  std::vector<std::string> trusted_models = {};   // The operator's patterns. Empty: any model.
  std::set<std::string, std::less<>> given = {};  // The names that SetTrainerOption has set.
};

struct TrainerOption {
  std::string_view name;  // As in the job file; the flag has dashes for underscores.
  // Returns what is wrong with the text, if anything.
  std::optional<std::string> (*set)(const TrainerOption&, std::string_view text, TrainerOptions&);
  std::string_view least, most;         // Of a number.
  std::string_view pretrained_default;  // Empty if it is the same as that of `tiny`.
  std::string_view help;
};
std::span<const TrainerOption> TrainerOptionList();

struct TrainerOptionError {
  std::string option;   // As in the job file.
  std::string problem;  // Follows the option's name: "must be between 1 and 65536, not 0".
};

// Sets one option from its text. `trusted_models` adds to its list.
std::optional<TrainerOptionError> SetTrainerOption(TrainerOptions& options, std::string_view name,
                                                   std::string_view text);

// Unless the model is `tiny`, gives the options that were not set their `pretrained_default`.
TrainerOptions WithModelDefaults(TrainerOptions options);

// Checks what no single option can: required ones, and those that depend on each other.
std::optional<TrainerOptionError> CheckTrainerOptions(const TrainerOptions& options);

}  // namespace muster

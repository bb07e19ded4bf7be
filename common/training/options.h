// The built-in trainer's settings. The coordinator checks a job's `trainer:` block with the same
// code that the trainer reads its flags with. Standard library only.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace muster {

struct TrainerOptions {
  std::string model = "tiny";
  std::string data;
  std::string method = "full";
  std::optional<double> epochs;  // At most one of `epochs` and `steps` is set.
  std::optional<int64_t> steps;
  int64_t batch_size = 16;  // Sequences per step, over all ranks.
  std::optional<int64_t> micro_batch_size;
  int64_t sequence_length = 64;
  double learning_rate = 3e-3;
  std::optional<int64_t> warmup_steps;
  double weight_decay = 0.1;
  double clip_norm = 1.0;
  double validation_split = 0.05;
  int64_t seed = 1;
  std::optional<int64_t> checkpoint_every_steps;  // Takes the place of the interval below.
  double checkpoint_every_seconds = 600;
  int64_t layers = 2;
  int64_t width = 128;
  int64_t heads = 4;
};

struct TrainerOptionHelp {
  std::string_view name;  // As in the job file; the flag has dashes for underscores.
  std::string_view description;
};
std::span<const TrainerOptionHelp> TrainerOptionList();

struct TrainerOptionError {
  std::string option;   // As in the job file.
  std::string problem;  // Follows the option's name: "must be between 1 and 65536, not 0".
};

// Sets one option from its text.
std::optional<TrainerOptionError> SetTrainerOption(TrainerOptions& options, std::string_view name,
                                                   std::string_view value);

// Checks what no single option can: required ones, and those that depend on each other.
std::optional<TrainerOptionError> CheckTrainerOptions(const TrainerOptions& options);

}  // namespace muster

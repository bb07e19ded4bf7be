#include "common/training/defaults.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_join.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

std::vector<std::string> LoraTargets(const std::vector<std::string>& asked,
                                     const ModelConfig& config) {
  std::set<std::string> known;
  for (const LinearLayer& layer : config.linear_layers) known.insert(layer.name);
  std::set<std::string> targets;
  for (const std::string& name : asked) {
    if (name == "all-linear") {
      targets.insert(known.begin(), known.end());
    } else if (known.contains(name)) {
      targets.insert(name);
    } else {
      throw InputError("lora_targets names " + Quoted(name) + ", which LoRA cannot adapt in a " +
                       config.model_type + " model: choose from " + absl::StrJoin(known, ", ") +
                       ", or all-linear");
    }
  }
  if (targets.empty()) targets = known;
  return {targets.begin(), targets.end()};
}

}  // namespace

TrainerOptions ResolveOptions(TrainerOptions options, const ModelConfig& config) {
  if (options.is_tiny()) return options;
  const auto is_open = [&](std::string_view name) { return !options.given.contains(name); };
  options = WithModelDefaults(options);
  const bool is_full = options.method == Method::kFull;
  if (is_open("sequence_length")) {
    options.sequence_length = std::min<int64_t>(options.sequence_length, config.max_positions);
  }
  if (is_open("learning_rate") && is_full) options.learning_rate = 2e-5;
  if (is_open("lora_alpha")) options.lora_alpha = 2.0 * options.lora_rank;
  if (!is_full) options.lora_targets = LoraTargets(options.lora_targets, config);
  if (options.sequence_length > config.max_positions) {
    throw InputError("sequence_length is " + std::to_string(options.sequence_length) +
                     ", but the model can be trained on at most " +
                     std::to_string(config.max_positions) + " positions: lower it");
  }
  return options;
}

int64_t TotalSteps(const TrainerOptions& options, int64_t rows_per_epoch) {
  const auto steps_for = [&](double epochs) {
    // The factor keeps a product such as 0.1 * 30 from being rounded up to 4.
    return std::ceil(epochs * rows_per_epoch / options.batch_size * (1 - 1e-15));
  };
  constexpr double kLeastDefaultSteps = 20;
  double steps = std::max(steps_for(3), kLeastDefaultSteps);
  // More passes than this over a small text only memorise it; more steps are no quick run.
  if (options.is_tiny()) steps = std::clamp(steps_for(16), kLeastDefaultSteps, 400.0);
  if (options.epochs) steps = steps_for(*options.epochs);
  if (options.steps) steps = *options.steps;
  if (steps > kMostTrainingSteps) {
    throw InputError("the epochs come to more than " + std::to_string(kMostTrainingSteps) +
                     " steps: lower epochs, or raise batch_size");
  }
  const auto total = static_cast<int64_t>(steps);
  if (options.warmup_steps > total) {
    throw InputError("warmup_steps is " + std::to_string(*options.warmup_steps) +
                     ", but the run has only " + std::to_string(total) +
                     " steps: shorten the warm-up, or set steps");
  }
  return total;
}

}  // namespace muster

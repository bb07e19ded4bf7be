#include <initializer_list>

#include "common/training/options.h"

namespace muster {
namespace {

using Error = std::optional<TrainerOptionError>;

Error Forbid(const TrainerOptions& options, std::initializer_list<const char*> names,
             const std::string& problem) {
  for (const char* name : names) {
    if (options.given.contains(name)) return TrainerOptionError{name, problem};
  }
  return std::nullopt;
}

Error CheckModel(const TrainerOptions& options) {
  if (!options.is_tiny()) {
    return Forbid(options, {"layers", "width", "heads"},
                  "applies only to the model tiny: another model has its own shape");
  }
  if (options.method != Method::kFull) {
    return TrainerOptionError{"method", std::string(Name(options.method)) +
                                            " needs a pretrained model: set model, or use full"};
  }
  if (options.sequence_length > kMostTinySequenceLength) {
    return TrainerOptionError{"sequence_length",
                              "must be between 2 and " + std::to_string(kMostTinySequenceLength) +
                                  " for tiny, not " + std::to_string(options.sequence_length)};
  }
  // Rotary positions turn a head's values in pairs.
  if (options.width % (2 * options.heads) != 0) {
    return TrainerOptionError{"width", "must be a multiple of " +
                                           std::to_string(2 * options.heads) +
                                           " (twice heads), not " + std::to_string(options.width)};
  }
  return Forbid(options, {"revision", "messages_column"},
                "does not apply to tiny: set model to a pretrained one");
}

Error CheckMethod(const TrainerOptions& options) {
  const bool is_full =
      options.method == Method::kFull && (options.is_tiny() || options.given.contains("method"));
  if (!is_full) return std::nullopt;
  return Forbid(options, {"lora_rank", "lora_alpha", "lora_dropout", "lora_targets", "output"},
                "applies only to the methods lora and qlora: remove it, or set method");
}

Error CheckData(const TrainerOptions& options) {
  if (options.data.empty()) {
    return TrainerOptionError{"data", "is required: name the file to train on"};
  }
  if (!options.messages_column.empty()) {
    return Forbid(options, {"text_column", "prompt_column", "completion_column"},
                  "cannot be combined with messages_column: give one of them");
  }
  if (!options.text_column.empty()) {
    return Forbid(options, {"prompt_column", "completion_column"},
                  "cannot be combined with text_column: give one of them");
  }
  return std::nullopt;
}

Error CheckLengths(const TrainerOptions& options) {
  if (options.epochs && options.steps) {
    return TrainerOptionError{"steps", "cannot be combined with epochs: give one of them"};
  }
  const auto too_large = [](const char* name, int64_t value, const char* limit_name,
                            int64_t limit) {
    return TrainerOptionError{name, "must be at most " + std::string(limit_name) + " (" +
                                        std::to_string(limit) + "), not " + std::to_string(value)};
  };
  if (options.steps && options.warmup_steps > options.steps) {
    return too_large("warmup_steps", *options.warmup_steps, "steps", *options.steps);
  }
  const int64_t batch_size = options.is_tiny() || options.given.contains("batch_size")
                                 ? options.batch_size
                                 : kPretrainedBatchSize;
  if (options.micro_batch_size > batch_size) {
    return too_large("micro_batch_size", *options.micro_batch_size, "batch_size", batch_size);
  }
  return std::nullopt;
}

}  // namespace

std::optional<TrainerOptionError> CheckTrainerOptions(const TrainerOptions& options) {
  for (const auto check : {CheckData, CheckModel, CheckMethod, CheckLengths}) {
    if (Error error = check(options)) return error;
  }
  return std::nullopt;
}

}  // namespace muster

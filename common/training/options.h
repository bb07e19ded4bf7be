// The built-in trainer's settings. The coordinator checks a job's `trainer:` block with the same
// code that the trainer reads its flags with.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

inline constexpr int64_t kMostTrainingSteps = 1'000'000'000;
inline constexpr int64_t kMostTinySequenceLength = 8192;
inline constexpr int64_t kPretrainedBatchSize = 8;

enum class Method { kFull, kLora, kQlora };
enum class DataFormat { kAuto, kText, kJsonl, kCsv };
enum class OutputKind { kAdapter, kMerged };
enum class MemoryMode { kAuto, kManual };

// As users write them.
std::string_view Name(Method method);
std::string_view Name(DataFormat format);
std::string_view Name(OutputKind output);
std::string_view Name(MemoryMode mode);

// The initial values suit `tiny`. ResolveOptions, in defaults.h, replaces them for other models.
struct TrainerOptions {
  bool is_tiny() const { return model == "tiny"; }

  std::string model = "tiny";
  std::string revision = "main";
  std::vector<std::string> trusted_models = {};  // The operator's patterns. Empty: any model.

  std::string data = {};
  DataFormat data_format = DataFormat::kAuto;
  std::string text_column = {};  // Each of the four is empty unless given.
  std::string prompt_column = {};
  std::string completion_column = {};
  std::string messages_column = {};
  bool packing = true;
  double validation_split = 0.05;

  Method method = Method::kFull;
  int64_t lora_rank = 16;
  double lora_alpha = 32;
  double lora_dropout = 0;
  std::vector<std::string> lora_targets = {};  // Once resolved: names of linear layers, sorted.
  OutputKind output = OutputKind::kAdapter;    // Of lora and qlora.

  std::optional<double> epochs = {};  // At most one of `epochs` and `steps` is set.
  std::optional<int64_t> steps = {};
  int64_t batch_size = 16;  // Sequences per step, over all ranks.
  int64_t sequence_length = 64;
  double learning_rate = 3e-3;
  std::optional<int64_t> warmup_steps = {};
  double weight_decay = 0.1;
  double clip_norm = 1.0;
  int64_t seed = 1;

  MemoryMode memory = MemoryMode::kAuto;  // These five are for PlanMemory; obey its plan.
  std::optional<int64_t> micro_batch_size = {};
  std::optional<bool> gradient_checkpointing = {};
  std::optional<bool> shard_optimizer = {};
  std::optional<bool> offload_optimizer = {};

  std::optional<int64_t> checkpoint_every_steps = {};  // Takes the place of the interval below.
  double checkpoint_every_seconds = 600;
  int64_t keep_checkpoints = 3;

  int64_t layers = 2;
  int64_t width = 128;
  int64_t heads = 4;

  std::set<std::string, std::less<>> given = {};  // The names that SetTrainerOption has set.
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

// Sets one option from its text. `trusted_models` adds to its list.
std::optional<TrainerOptionError> SetTrainerOption(TrainerOptions& options, std::string_view name,
                                                   std::string_view value);

// Checks what no single option can: required ones, and those that depend on each other.
std::optional<TrainerOptionError> CheckTrainerOptions(const TrainerOptions& options);

}  // namespace muster

// `make format` writes this from proto/muster/v1/job.proto. Do not edit.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/checkpoint_interval.h"

namespace muster {

enum class DataFormat { kAuto, kText, kJsonl, kCsv };
constexpr std::array<std::string_view, 4> OptionWords(DataFormat /*choice*/) {
  return {"auto", "text", "jsonl", "csv"};
}

enum class Method { kFull, kLora, kQlora };
constexpr std::array<std::string_view, 3> OptionWords(Method /*choice*/) {
  return {"full", "lora", "qlora"};
}

enum class OutputKind { kAdapter, kMerged };
constexpr std::array<std::string_view, 2> OptionWords(OutputKind /*choice*/) {
  return {"adapter", "merged"};
}

enum class MemoryMode { kAuto, kManual };
constexpr std::array<std::string_view, 2> OptionWords(MemoryMode /*choice*/) {
  return {"auto", "manual"};
}

// See TrainerOptions, in options.h.
struct DeclaredOptions {
  std::string model = "tiny";
  std::string revision = "main";
  std::string data = {};
  DataFormat data_format = DataFormat::kAuto;
  std::string text_column = {};
  std::string prompt_column = {};
  std::string completion_column = {};
  std::string messages_column = {};
  bool packing = true;
  double validation_split = 0.05;
  int64_t layers = 2;
  int64_t width = 128;
  int64_t heads = 4;
  Method method = Method::kFull;
  int64_t lora_rank = 16;
  double lora_alpha = 32;
  double lora_dropout = 0;
  std::vector<std::string> lora_targets = {};
  OutputKind output = OutputKind::kAdapter;
  std::optional<double> epochs = {};
  std::optional<int64_t> steps = {};
  int64_t batch_size = 16;
  int64_t sequence_length = 64;
  double learning_rate = 0.003;
  std::optional<int64_t> warmup_steps = {};
  double weight_decay = 0.1;
  double clip_norm = 1;
  int64_t seed = 1;
  CheckpointInterval checkpoint_every = {.seconds = 600};
  int64_t keep_checkpoints = 3;
  MemoryMode memory = MemoryMode::kAuto;
  std::optional<int64_t> micro_batch_size = {};
  std::optional<bool> gradient_checkpointing = {};
  std::optional<bool> shard_optimizer = {};
  std::optional<bool> offload_optimizer = {};
};

}  // namespace muster

// The list of model families, and what their files share. A family is one function, in a file of
// its own, that turns config.json into a ModelConfig. All that is here throws InputError.
#pragma once

#include <cstdint>
#include <optional>

#include "common/training/fields.h"
#include "common/training/model_config.h"

namespace muster {

// Each line has a `model_type` and its function.
#define MUSTER_MODEL_FAMILIES(FAMILY) \
  FAMILY("gpt2", ReadGpt2)            \
  FAMILY("llama", ReadLlama)          \
  FAMILY("mistral", ReadMistral)      \
  FAMILY("qwen2", ReadQwen2)          \
  FAMILY("qwen3", ReadQwen3)

#define MUSTER_DECLARE_FAMILY(model_type, read) ModelConfig read(const JsonFields& fields);
MUSTER_MODEL_FAMILIES(MUSTER_DECLARE_FAMILY)
#undef MUSTER_DECLARE_FAMILY

inline constexpr int64_t kMostVocabulary = 1 << 21;
inline constexpr int64_t kMostWidth = 1 << 16;
inline constexpr int64_t kMostMlpWidth = 1 << 18;
inline constexpr int64_t kMostLayers = 512;
inline constexpr int64_t kMostHeads = 512;
inline constexpr int64_t kMostHeadSize = 1024;
inline constexpr int64_t kMostPositions = int64_t{1} << 30;
inline constexpr double kMostDropout = 0.9;

Activation ReadActivation(const JsonFields& fields, const char* name, const char* fallback);

// Sets `rope` from `head_size`, `max_positions` and the RoPE settings in either of their spellings.
// Changes `max_positions` to the length up to which the frequencies hold.
void ReadRope(const JsonFields& fields, ModelConfig& config);

// How a family that is built like Llama differs from it.
struct LlamaVariant {
  // What transformers takes where config.json lacks the field. Unset, they follow from the heads.
  std::optional<int64_t> key_value_heads;
  std::optional<int64_t> head_size;
  int64_t max_positions = 2048;

  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;

  bool slides = false;  // `sliding_window` applies.
  // If this is set, the window starts at that layer, unless `layer_types` chooses the layers.
  std::optional<int64_t> first_sliding_layer;
};

ModelConfig ReadLlamaVariant(const JsonFields& fields, const LlamaVariant& variant);

// What the generations of Qwen have in common.
LlamaVariant QwenVariant(const JsonFields& fields);

}  // namespace muster

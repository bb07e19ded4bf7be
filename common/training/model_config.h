// A model's shape, from its config.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/precision/precision.h"
#include "common/training/options.h"

namespace muster {

// kGpt2: LayerNorm, learned positions, a plain MLP. kLlama: RMSNorm, RoPE, a gated MLP.
enum class Architecture { kTiny, kGpt2, kLlama };
enum class Activation { kGelu, kGeluTanh, kSilu, kRelu };

// Rotary positions with the config's scaling worked in. For position p, value i of a head and value
// i + head_size / 2 turn by p * inverse_frequencies[i]; cosine and sine are multiplied by `scale`.
struct Rope {
  std::vector<float> inverse_frequencies = {};
  double scale = 1;
};

// One of the linear layers that every block has.
struct LinearLayer {
  std::string name;  // As LoRA targets name it: "q_proj".
  std::string path;  // Within the block: "self_attn.q_proj".
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool has_bias = false;
};

struct ModelConfig {
  Architecture architecture = Architecture::kTiny;
  std::string model_type = {};  // gpt2, llama, mistral, qwen2, qwen3 or muster-tiny.
  int64_t vocabulary_size = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  int64_t max_positions = 0;
  double norm_epsilon = 1e-5;
  Activation activation = Activation::kGelu;
  bool tied_head = false;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;  // An RMSNorm over each head of the queries and keys, before RoPE.
  Rope rope = {};        // Of kLlama.

  // One of each for every layer. A query sees the last `window` keys, its own included; 0 is all.
  std::vector<int64_t> windows = {};
  std::vector<double> attention_scales = {};  // What multiplies the scores before the softmax.

  double attention_dropout = 0;
  double embedding_dropout = 0;           // Of kGpt2.
  double residual_dropout = 0;            // Of kGpt2.
  std::optional<int64_t> pad_token = {};  // Of kLlama: looking its embedding up gives no gradient.
  std::optional<Precision> stored_precision = {};  // What the config says that the weights are in.

  std::vector<LinearLayer> LinearLayers() const;
  int64_t Parameters() const;  // A tied head counts once.
};

inline constexpr int64_t kMostConfigBytes = 1 << 20;

// Throws InputError, which names the field, for anything that the trainer cannot follow exactly.
ModelConfig ParseModelConfig(std::string_view json);

ModelConfig TinyModelConfig(const TrainerOptions& options);

// The model's family is known for activations beyond the range of fp16.
bool OverflowsInFp16(const ModelConfig& config);

}  // namespace muster

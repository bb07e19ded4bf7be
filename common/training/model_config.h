// A model's shape, and the names of its parts. Each family's file in trainer/models/ fills it in,
// and no other code asks which family a model is of.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/precision/precision.h"

namespace muster {

inline constexpr int64_t kMostConfigBytes = 1 << 20;

enum class Activation { kGelu, kGeluTanh, kSilu, kRelu };
enum class NormKind { kRms, kLayer, kLayerWithoutBias };

// A block has either kQueryKeyValue or the three after it. With kMlpUp, its MLP is gated: the
// activation of kMlpInput multiplies kMlpUp.
enum class LinearRole {
  kQueryKeyValue,
  kQuery,
  kKey,
  kValue,
  kAttentionOutput,
  kMlpInput,
  kMlpUp,
  kMlpOutput,
};

// One of the linear layers that every block has.
struct LinearLayer {
  LinearRole role = LinearRole::kQueryKeyValue;
  std::string path;  // Within the block: "self_attn.q_proj".
  std::string name;  // As LoRA targets name it: "q_proj".
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool has_bias = false;
};

// As transformers has them, without ".weight" or ".bias". Empty for a module that the model lacks.
struct ModuleNames {
  std::string InBlock(int64_t block, const std::string& module) const {
    return blocks + "." + std::to_string(block) + "." + module;
  }

  std::string embedding;
  std::string positions;  // Learned ones.
  std::string blocks;
  std::string attention_norm, mlp_norm;  // Within a block, as are the next two.
  std::string query_norm, key_norm;      // Over each head, before RoPE.
  std::string final_norm;
  std::string head;
};

// Rotary positions with the config's scaling worked in. For position p, value i of a head and value
// i + head_size / 2 turn by p * inverse_frequencies[i]; cosine and sine are multiplied by `scale`.
struct Rope {
  std::vector<float> inverse_frequencies;  // Empty in a model without rotary positions.
  double scale = 1;
};

struct ModelConfig {
  // Adds to `linear_layers`, whose order is that of the stored tensors. Set the sizes first.
  void AddLinear(LinearRole role, const std::string& path, bool has_bias = false);

  bool HasLinear(LinearRole role) const;
  bool has_qk_norm() const { return !names.query_norm.empty(); }
  int64_t Parameters() const;  // A tied head counts once.

  std::string model_type;
  int64_t vocabulary_size = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  int64_t max_positions = 0;
  NormKind norm = NormKind::kRms;
  double norm_epsilon = 1e-5;
  Activation activation = Activation::kGelu;
  bool tied_head = false;
  Rope rope;

  // One of each for every layer. A query sees the last `window` keys, its own included; 0 is all.
  std::vector<int64_t> windows;
  std::vector<double> attention_scales;  // What multiplies the scores before the softmax.

  double attention_dropout = 0;
  double embedding_dropout = 0;
  double residual_dropout = 0;
  std::optional<int64_t> pad_token;  // Looking its embedding up gives no gradient.

  ModuleNames names;
  std::vector<LinearLayer> linear_layers;  // LoRA can adapt each of them.
  bool transposed_matrices = false;        // The files hold them as inputs by outputs.
  // How the names end of tables that follow from the config, and that older files hold too.
  std::vector<std::string> derived_tensors;

  // transformers splits text by the rule of the tokenizer's class, whatever tokenizer.json says.
  bool obeys_tokenizer_class = false;
  bool overflows_in_fp16 = false;  // The family is known for activations beyond that range.
};

}  // namespace muster

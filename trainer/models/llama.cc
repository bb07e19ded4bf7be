// Llama, on which other families build: RMSNorm, rotary positions, and a gated MLP.
#include <cmath>
#include <string>
#include <vector>

#include "trainer/models/family.h"

namespace muster {
namespace {

std::vector<int64_t> ReadWindows(const JsonFields& fields, const LlamaVariant& variant,
                                 int64_t layers) {
  // Here null means no window, and absence the usual one.
  const int64_t window = variant.slides && !fields.IsNull("sliding_window")
                             ? fields.Integer("sliding_window", 1, kMostPositions, 4096)
                             : 0;
  const Json& types = fields.List("layer_types");
  if (!types.empty() && std::ssize(types) != layers) {
    fields.Fail("layer_types", "must have one entry for each layer");
  }
  std::vector<int64_t> windows;
  for (int64_t layer = 0; layer < layers; ++layer) {
    windows.push_back(layer >= variant.first_sliding_layer.value_or(0) ? window : 0);
    if (types.empty()) continue;
    const Json& type = types.at(layer);
    const bool slides = type == "sliding_attention";
    if (variant.first_sliding_layer) windows.back() = slides ? window : 0;
    if (slides != (windows.back() > 0) || (!slides && type != "full_attention")) {
      fields.Fail("layer_types", "has " + DumpJson(type).substr(0, 60) +
                                     ", which is not supported with this model_type and "
                                     "sliding_window: choose another model");
    }
  }
  return windows;
}

}  // namespace

ModelConfig ReadLlamaVariant(const JsonFields& fields, const LlamaVariant& variant) {
  ModelConfig config;
  config.vocabulary_size = fields.Integer("vocab_size", 1, kMostVocabulary);
  config.width = fields.Integer("hidden_size", 1, kMostWidth);
  config.mlp_width = fields.Integer("intermediate_size", 1, kMostMlpWidth);
  config.layers = fields.Integer("num_hidden_layers", 1, kMostLayers);
  config.heads = fields.Integer("num_attention_heads", 1, kMostHeads);
  config.key_value_heads = fields.IsNull("num_key_value_heads")
                               ? config.heads
                               : fields.Integer("num_key_value_heads", 1, kMostHeads,
                                                variant.key_value_heads.value_or(config.heads));
  config.head_size = fields.Integer("head_dim", 2, kMostHeadSize,
                                    variant.head_size.value_or(config.width / config.heads));
  config.max_positions =
      fields.Integer("max_position_embeddings", 2, kMostPositions, variant.max_positions);
  if (config.heads % config.key_value_heads != 0) {
    fields.Fail("num_attention_heads", "must be a multiple of num_key_value_heads");
  }
  if (config.head_size < 2 || config.head_size > kMostHeadSize || config.head_size % 2 != 0) {
    fields.Fail("head_dim",
                "must be even and from 2 to 1024, not " + std::to_string(config.head_size));
  }

  config.norm_epsilon = fields.Number("rms_norm_eps", 0, 1, 1e-6);
  config.activation = ReadActivation(fields, "hidden_act", "silu");
  config.tied_head = fields.Flag("tie_word_embeddings", false);
  config.attention_dropout = fields.Number("attention_dropout", 0, kMostDropout, 0);
  if (fields.Has("pad_token_id")) {
    const int64_t size = config.vocabulary_size;
    config.pad_token = (fields.Integer("pad_token_id", -size, size - 1) + size) % size;
  }
  config.windows = ReadWindows(fields, variant, config.layers);
  config.attention_scales.assign(config.layers, 1 / std::sqrt(config.head_size));
  ReadRope(fields, config);

  config.names = {.embedding = "model.embed_tokens",
                  .blocks = "model.layers",
                  .attention_norm = "input_layernorm",
                  .mlp_norm = "post_attention_layernorm",
                  .final_norm = "model.norm",
                  .head = "lm_head"};
  config.AddLinear(LinearRole::kQuery, "self_attn.q_proj", variant.qkv_bias);
  config.AddLinear(LinearRole::kKey, "self_attn.k_proj", variant.qkv_bias);
  config.AddLinear(LinearRole::kValue, "self_attn.v_proj", variant.qkv_bias);
  config.AddLinear(LinearRole::kAttentionOutput, "self_attn.o_proj", variant.attention_output_bias);
  config.AddLinear(LinearRole::kMlpInput, "mlp.gate_proj", variant.mlp_bias);
  config.AddLinear(LinearRole::kMlpUp, "mlp.up_proj", variant.mlp_bias);
  config.AddLinear(LinearRole::kMlpOutput, "mlp.down_proj", variant.mlp_bias);
  config.derived_tensors = {".rotary_emb.inv_freq"};
  return config;
}

ModelConfig ReadLlama(const JsonFields& fields) {
  const bool attention_bias = fields.Flag("attention_bias", false);
  ModelConfig config = ReadLlamaVariant(fields, {.qkv_bias = attention_bias,
                                                 .attention_output_bias = attention_bias,
                                                 .mlp_bias = fields.Flag("mlp_bias", false)});
  config.obeys_tokenizer_class = true;
  return config;
}

}  // namespace muster

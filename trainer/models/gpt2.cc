// GPT-2: LayerNorm, learned positions, a plain MLP, and a bias everywhere.
#include <cmath>

#include "trainer/models/family.h"

namespace muster {

ModelConfig ReadGpt2(const JsonFields& fields) {
  const auto size = [&](const char* name, const char* alias, int64_t most, int64_t fallback) {
    return fields.Integer(fields.Has(alias) ? alias : name, 1, most, fallback);
  };
  ModelConfig config;
  config.vocabulary_size = fields.Integer("vocab_size", 1, kMostVocabulary, 50257);
  config.width = size("n_embd", "hidden_size", kMostWidth, 768);
  config.layers = size("n_layer", "num_hidden_layers", kMostLayers, 12);
  config.heads = size("n_head", "num_attention_heads", kMostHeads, 12);
  config.max_positions = size("n_positions", "max_position_embeddings", kMostPositions, 1024);
  config.mlp_width = fields.Integer("n_inner", 1, kMostMlpWidth, 4 * config.width);
  if (config.width % config.heads != 0) fields.Fail("n_embd", "must be a multiple of n_head");
  config.key_value_heads = config.heads;
  config.head_size = config.width / config.heads;
  config.norm = NormKind::kLayer;
  config.norm_epsilon = fields.Number("layer_norm_epsilon", 0, 1, 1e-5);
  config.activation = ReadActivation(fields, "activation_function", "gelu_new");
  config.tied_head = fields.Flag("tie_word_embeddings", true);
  config.attention_dropout = fields.Number("attn_pdrop", 0, kMostDropout, 0.1);
  config.embedding_dropout = fields.Number("embd_pdrop", 0, kMostDropout, 0.1);
  config.residual_dropout = fields.Number("resid_pdrop", 0, kMostDropout, 0.1);

  config.windows.assign(config.layers, 0);
  const double scale =
      fields.Flag("scale_attn_weights", true) ? 1 / std::sqrt(config.head_size) : 1;
  const bool by_layer = fields.Flag("scale_attn_by_inverse_layer_idx", false);
  for (int64_t layer = 1; layer <= config.layers; ++layer) {
    config.attention_scales.push_back(by_layer ? scale / layer : scale);
  }

  config.names = {.embedding = "transformer.wte",
                  .positions = "transformer.wpe",
                  .blocks = "transformer.h",
                  .attention_norm = "ln_1",
                  .mlp_norm = "ln_2",
                  .final_norm = "transformer.ln_f",
                  .head = "lm_head"};
  config.AddLinear(LinearRole::kQueryKeyValue, "attn.c_attn", /*has_bias=*/true);
  config.AddLinear(LinearRole::kAttentionOutput, "attn.c_proj", /*has_bias=*/true);
  config.AddLinear(LinearRole::kMlpInput, "mlp.c_fc", /*has_bias=*/true);
  config.AddLinear(LinearRole::kMlpOutput, "mlp.c_proj", /*has_bias=*/true);
  config.transposed_matrices = true;
  config.derived_tensors = {".attn.bias", ".attn.masked_bias"};
  config.obeys_tokenizer_class = true;
  return config;
}

}  // namespace muster

// Qwen3: Qwen2 with a norm over each head of the queries and keys, and usually without biases.
#include "trainer/models/family.h"

namespace muster {

ModelConfig ReadQwen3(const JsonFields& fields) {
  LlamaVariant variant = QwenVariant(fields);
  variant.head_size = 128;
  variant.qkv_bias = variant.attention_output_bias = fields.Flag("attention_bias", false);
  ModelConfig config = ReadLlamaVariant(fields, variant);
  config.names.query_norm = "self_attn.q_norm";
  config.names.key_norm = "self_attn.k_norm";
  return config;
}

}  // namespace muster

// Qwen2: Llama with biases on the queries, keys and values, and an optional window in late layers.
#include "trainer/models/family.h"

namespace muster {

LlamaVariant QwenVariant(const JsonFields& fields) {
  return {.key_value_heads = 32,
          .max_positions = 32768,
          .slides = fields.Flag("use_sliding_window", false),
          .first_sliding_layer = fields.Integer("max_window_layers", 0, kMostPositions, 28)};
}

ModelConfig ReadQwen2(const JsonFields& fields) {
  LlamaVariant variant = QwenVariant(fields);
  variant.qkv_bias = true;
  ModelConfig config = ReadLlamaVariant(fields, variant);
  // Its makers advise bf16 or fp32 for training: https://github.com/QwenLM/Qwen3/issues/670
  config.overflows_in_fp16 = true;
  return config;
}

}  // namespace muster

// Mistral: Llama without biases, and with a sliding window in every layer.
#include "trainer/models/family.h"

namespace muster {

ModelConfig ReadMistral(const JsonFields& fields) {
  return ReadLlamaVariant(fields, {.key_value_heads = 8, .max_positions = 131072, .slides = true});
}

}  // namespace muster

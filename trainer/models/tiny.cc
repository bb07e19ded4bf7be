// `tiny`: a GPT over bytes, with rotary positions and no biases, which is trained from scratch.
#include <cmath>

#include "common/training/json.h"
#include "trainer/models/families.h"

namespace muster {
namespace {

constexpr const char* kTinyType = "muster-tiny";
constexpr int64_t kTinyVocabulary = 256;
constexpr int64_t kTinyRotaryBase = 10000;

}  // namespace

ModelConfig TinyModelConfig(const TrainerOptions& options) {
  const int64_t head_size = options.width / options.heads;
  ModelConfig config = {
      .model_type = kTinyType,
      .vocabulary_size = kTinyVocabulary,
      .width = options.width,
      .mlp_width = 4 * options.width,
      .layers = options.layers,
      .heads = options.heads,
      .key_value_heads = options.heads,
      .head_size = head_size,
      .max_positions = kMostTinySequenceLength,
      .norm = NormKind::kLayerWithoutBias,
      .windows = std::vector<int64_t>(options.layers, 0),
      .attention_scales = std::vector<double>(options.layers, 1 / std::sqrt(head_size)),
      .names = {.embedding = "embedding",
                .blocks = "blocks",
                .attention_norm = "attention_norm",
                .mlp_norm = "mlp_norm",
                .final_norm = "final_norm",
                .head = "head"},
  };
  for (int64_t i = 0; i < head_size; i += 2) {
    config.rope.inverse_frequencies.push_back(
        std::pow(kTinyRotaryBase, -static_cast<double>(i) / head_size));
  }
  config.AddLinear(LinearRole::kQueryKeyValue, "attention_in");
  config.AddLinear(LinearRole::kAttentionOutput, "attention_out");
  config.AddLinear(LinearRole::kMlpInput, "mlp_in");
  config.AddLinear(LinearRole::kMlpOutput, "mlp_out");
  return config;
}

std::string TinyConfigText(const TrainerOptions& options) {
  const Json config = {
      {"model_type", kTinyType},       {"vocabulary_size", kTinyVocabulary},
      {"layers", options.layers},      {"width", options.width},
      {"heads", options.heads},        {"sequence_length", options.sequence_length},
      {"rotary_base", kTinyRotaryBase}};
  return DumpJson(config, 2) + "\n";
}

}  // namespace muster

#include "common/training/model_config.h"

#include <algorithm>
#include <utility>

namespace muster {
namespace {

std::pair<int64_t, int64_t> InputsAndOutputs(const ModelConfig& config, LinearRole role) {
  const int64_t queries = config.heads * config.head_size;
  const int64_t keys = config.key_value_heads * config.head_size;
  switch (role) {
    case LinearRole::kQueryKeyValue:
      return {config.width, queries + 2 * keys};
    case LinearRole::kQuery:
      return {config.width, queries};
    case LinearRole::kKey:
    case LinearRole::kValue:
      return {config.width, keys};
    case LinearRole::kAttentionOutput:
      return {queries, config.width};
    case LinearRole::kMlpInput:
    case LinearRole::kMlpUp:
      return {config.width, config.mlp_width};
    case LinearRole::kMlpOutput:
      break;
  }
  return {config.mlp_width, config.width};
}

}  // namespace

void ModelConfig::AddLinear(LinearRole role, const std::string& path, bool has_bias) {
  const auto [inputs, outputs] = InputsAndOutputs(*this, role);
  const std::string name = path.substr(path.rfind('.') + 1);
  linear_layers.push_back({role, path, name, inputs, outputs, has_bias});
}

bool ModelConfig::HasLinear(LinearRole role) const {
  return std::ranges::count(linear_layers, role, &LinearLayer::role) > 0;
}

int64_t ModelConfig::Parameters() const {
  const int64_t per_norm = norm == NormKind::kLayer ? 2 : 1;
  int64_t block = 2 * per_norm * (width + (has_qk_norm() ? head_size : 0));
  for (const LinearLayer& layer : linear_layers) {
    block += (layer.inputs + (layer.has_bias ? 1 : 0)) * layer.outputs;
  }
  const int64_t positions = names.positions.empty() ? 0 : max_positions;
  return ((tied_head ? 1 : 2) * vocabulary_size + positions + per_norm) * width + layers * block;
}

}  // namespace muster

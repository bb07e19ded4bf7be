#include "trainer/models/layers/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace muster {

int64_t TensorSpec::size() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string AdapterName(const std::string& module, char matrix) {
  return "base_model.model." + module + ".lora_" + matrix + ".weight";
}

std::vector<TensorSpec> BaseTensors(const ModelConfig& config) {
  const ModuleNames& names = config.names;

  std::vector<TensorSpec> specs;
  const auto add_norm = [&](const std::string& module, int64_t width, int64_t block) {
    specs.push_back({module + ".weight", {width}, block});
    if (config.norm == NormKind::kLayer) specs.push_back({module + ".bias", {width}, block});
  };

  specs.push_back({names.embedding + ".weight", {config.vocabulary_size, config.width}});
  if (!names.positions.empty()) {
    specs.push_back({names.positions + ".weight", {config.max_positions, config.width}});
  }
  for (int64_t block = 0; block < config.layers; ++block) {
    add_norm(names.InBlock(block, names.attention_norm), config.width, block);
    add_norm(names.InBlock(block, names.mlp_norm), config.width, block);
    if (config.has_qk_norm()) {
      add_norm(names.InBlock(block, names.query_norm), config.head_size, block);
      add_norm(names.InBlock(block, names.key_norm), config.head_size, block);
    }
    for (const LinearLayer& layer : config.linear_layers) {
      const std::string module = names.InBlock(block, layer.path);
      specs.push_back({.name = module + ".weight",
                       .shape = {layer.outputs, layer.inputs},
                       .block = block,
                       .is_linear = true,
                       .ends_branch = layer.role == LinearRole::kAttentionOutput ||
                                      layer.role == LinearRole::kMlpOutput,
                       .transposed = config.transposed_matrices});
      if (layer.has_bias) specs.push_back({module + ".bias", {layer.outputs}, block});
    }
  }
  add_norm(names.final_norm, config.width, config.layers);
  if (!config.tied_head) {
    specs.push_back(
        {names.head + ".weight", {config.vocabulary_size, config.width}, config.layers});
  }
  return specs;
}

std::vector<TensorSpec> TrainedTensors(const ModelConfig& config, const TrainerOptions& options) {
  if (options.method == Method::kFull) return BaseTensors(config);
  const ModuleNames& names = config.names;
  std::vector<TensorSpec> specs;
  for (int64_t block = 0; block < config.layers; ++block) {
    for (const LinearLayer& layer : config.linear_layers) {
      if (std::ranges::count(options.lora_targets, layer.name) == 0) continue;
      const std::string module = names.InBlock(block, layer.path);
      specs.push_back({AdapterName(module, 'A'), {options.lora_rank, layer.inputs}, block});
      specs.push_back({AdapterName(module, 'B'), {layer.outputs, options.lora_rank}, block});
    }
  }
  return specs;
}

}  // namespace muster

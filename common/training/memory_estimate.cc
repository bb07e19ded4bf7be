#include "common/training/memory_estimate.h"

#include <algorithm>

namespace muster {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr double kProcessBytes = 300 * kMebibyte;     // LibTorch and the tokenizer.
constexpr double kGpuContextBytes = 500 * kMebibyte;  // Kernels and the libraries' workspaces.
constexpr double kNf4BytesPerWeight = 0.5 + 4.0 / 64;
constexpr double kLossChunkTokens = 512;

double AdapterParameters(const Workload& workload) {
  const TrainerOptions& options = workload.options;
  double count = 0;
  for (const LinearLayer& layer : workload.config.LinearLayers()) {
    if (std::ranges::count(options.lora_targets, layer.name) > 0) {
      count += options.lora_rank * (layer.inputs + layer.outputs);
    }
  }
  return count * workload.config.layers;
}

double FrozenBytes(const Workload& workload, double value_bytes) {
  const ModelConfig& config = workload.config;
  double quantized = 0;
  if (workload.options.method == Method::kQlora) {
    for (const LinearLayer& layer : config.LinearLayers()) {
      quantized += layer.inputs * layer.outputs * config.layers;
    }
  }
  return (config.Parameters() - quantized) * value_bytes + quantized * kNf4BytesPerWeight;
}

double ActivationBytes(const Workload& workload, const MemorySettings& settings,
                       double value_bytes) {
  const ModelConfig& config = workload.config;
  const double tokens = settings.micro_batch_size * workload.options.sequence_length;
  const double attention = 2.0 * (config.heads + config.key_value_heads) * config.head_size;
  const double block = (4.0 * config.width + attention + 3.0 * config.mlp_width) * value_bytes;
  const double kept = settings.gradient_checkpointing ? 4.0 * config.width : block;
  const double logits = std::min(tokens, kLossChunkTokens) * config.vocabulary_size * 8;
  return tokens * (config.layers * kept + 2 * block) + logits;
}

int64_t ToBytes(double bytes) { return static_cast<int64_t>(std::min(bytes, 1e18)); }

}  // namespace

MemoryUse EstimateMemory(const Workload& workload, const MemorySettings& settings) {
  const double value_bytes = workload.precision == Precision::kFp32 ? 4 : 2;
  const bool is_full = workload.options.method == Method::kFull;
  const double trained = is_full ? workload.config.Parameters() : AdapterParameters(workload);
  const double moments = 8 * trained / (settings.shard_optimizer ? workload.ranks : 1);

  double device = trained * (value_bytes == 4 ? 8 : 10);  // Weights, gradients, a 16-bit copy.
  if (!is_full) device += FrozenBytes(workload, value_bytes);
  device += ActivationBytes(workload, settings, value_bytes);
  if (!settings.offload_optimizer) device += moments;
  if (!workload.on_gpu) return {.device_bytes = ToBytes(device + kProcessBytes)};
  return {.device_bytes = ToBytes(device + kGpuContextBytes),
          .host_bytes = ToBytes(kProcessBytes + (settings.offload_optimizer ? 2 * moments : 0))};
}

double RelativeStepTime(const Workload& workload, const MemorySettings& settings) {
  // Each pass has a fixed cost, here as the tokens that would take as long.
  const double pass_tokens = workload.on_gpu ? 256 : 32;
  const double tokens = settings.micro_batch_size * workload.options.sequence_length;
  return (1 + pass_tokens / tokens) * (settings.gradient_checkpointing ? 1.35 : 1) *
         (settings.shard_optimizer ? 1.03 : 1) * (settings.offload_optimizer ? 1.6 : 1);
}

int64_t MostMicroBatchTokens(const Workload& workload) {
  if (workload.config.architecture == Architecture::kTiny) return 32768;
  return workload.on_gpu ? 16384 : 1024;
}

}  // namespace muster

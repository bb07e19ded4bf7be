#include "common/training/memory_estimate.h"

#include <algorithm>

#include "common/text/units.h"

// This follows what trainer/ allocates; tests/trainer compares it with measured peaks.

namespace muster {
namespace {

constexpr double kProcessBytes = 165 * kMiB;       // Mostly LibTorch.
constexpr double kGpuProcessBytes = 1500 * kMiB;   // The same with CUDA's libraries.
constexpr double kGeneratedCodeBytes = 35 * kMiB;  // Of oneDNN, for 16 bits on a CPU.
constexpr double kTokenizerBytesPerToken = 800;
constexpr double kNf4BytesPerWeight = 0.5 + 4.0 / 64;
constexpr double kAllocatorSlack = 1.08;  // Gaps between tensors that come and go.

// Counts of values. Those of the blocks are summed over all blocks.
struct Counts {
  double trained = 0;
  double largest_trained = 0;
  double block_matrices = 0;
  double largest_block_matrix = 0;
  double adapter_ranks = 0;  // Of one block.
};

Counts Count(const Workload& workload) {
  const ModelConfig& config = workload.config;
  const TrainerOptions& options = workload.options;
  Counts counts;
  for (const LinearLayer& layer : config.linear_layers) {
    const double size = layer.inputs * layer.outputs;
    counts.block_matrices += size * config.layers;
    counts.largest_block_matrix = std::max(counts.largest_block_matrix, size);
    if (std::ranges::count(options.lora_targets, layer.name) == 0) continue;
    counts.adapter_ranks += options.lora_rank;
    counts.trained += 1.0 * options.lora_rank * (layer.inputs + layer.outputs) * config.layers;
  }
  if (options.method == Method::kFull) {
    counts.trained = config.Parameters();
    counts.largest_trained =
        std::max<double>(counts.largest_block_matrix, config.vocabulary_size * config.width);
  }
  return counts;
}

double ValueBytes(const Workload& workload) {
  return workload.precision == Precision::kFp32 ? 4 : 2;
}

double FrozenBytes(const Workload& workload, const Counts& counts) {
  const Method method = workload.options.method;
  if (method == Method::kFull) return 0;
  const double quantized = method == Method::kQlora ? counts.block_matrices : 0;
  return (workload.config.Parameters() - quantized) * ValueBytes(workload) +
         quantized * kNf4BytesPerWeight;
}

// Of one micro-batch, at the height of its backward pass.
double MicroBatchBytes(const Workload& workload, const MemorySettings& settings,
                       const Counts& counts) {
  const ModelConfig& config = workload.config;
  const double value = ValueBytes(workload);
  const bool fused = !workload.on_gpu && workload.precision != Precision::kFp16;
  const double length = workload.options.sequence_length;
  const double tokens = settings.micro_batch_size * length;
  const double stream = 4.0 * config.width;
  const double queries = config.heads * config.head_size;
  const double keys = config.key_value_heads * config.head_size;
  const double mlp = (config.HasLinear(LinearRole::kMlpUp) ? 2.0 : 1.0) * config.mlp_width;

  const double block = 2 * stream + value * ((config.has_qk_norm() ? 3 : 2) * (queries + keys) +
                                             mlp + counts.adapter_ranks);
  const double kept =
      settings.gradient_checkpointing ? config.layers * stream + block : config.layers * block;

  double attention = queries * (fused ? 8 + 3 * value : 10 * value);
  // ATen's fused attention for CPUs cannot drop scores, so there they are all held.
  if (!workload.on_gpu && config.attention_dropout > 0) attention += 16.0 * config.heads * length;
  const double in_block = std::max(attention, (fused ? 2 : 3) * value * config.mlp_width);
  const double logits = std::min<double>(tokens, LossChunkTokens(config, workload.on_gpu)) *
                        config.vocabulary_size * (fused ? value : 10);
  const double unpacked = workload.options.method == Method::kQlora
                              ? counts.largest_block_matrix * (fused ? value : value + 6)
                              : 0;
  return tokens * (kept + 4 * stream) + std::max(tokens * in_block + unpacked, logits);
}

int64_t ToBytes(double bytes) { return static_cast<int64_t>(std::min(bytes, 1e18)); }

}  // namespace

int64_t LossChunkTokens(const ModelConfig& config, bool on_gpu) {
  const int64_t logits = on_gpu ? 1 << 25 : 1 << 24;
  return std::max<int64_t>(logits / config.vocabulary_size, 256);
}

MemoryUse EstimateMemory(const Workload& workload, const MemorySettings& settings) {
  const Counts counts = Count(workload);
  const double value = ValueBytes(workload);
  const double share = counts.trained / (settings.shard_optimizer ? workload.ranks : 1);

  double device = FrozenBytes(workload, counts) + counts.trained * (value + 4);
  // The moments, and fp32 weights where the model's own are narrower.
  if (!settings.offload_optimizer) device += share * (value == 4 ? 8 : 12);
  if (workload.ranks > 1 && value == 2) {
    device += value * std::min(2 * counts.trained, (8 << 20) + counts.trained / 16);
  }
  const double pass = kAllocatorSlack * MicroBatchBytes(workload, settings, counts);
  if (workload.on_gpu) {
    const double offloaded = settings.offload_optimizer ? 16 * share : 0;
    return {.device_bytes = ToBytes(device + pass + kGpuContextBytes),
            .host_bytes = ToBytes(kGpuProcessBytes + offloaded + 8 * counts.largest_trained)};
  }
  // How much of a checkpoint waits depends on the disk, so this takes the middle.
  const double checkpoint =
      std::min<double>(12 * counts.trained, kCpuCheckpointBytes) / 2 + 4 * counts.largest_trained;
  // A checkpoint is copied into what the last pass has freed, and drains during the next.
  const double passing = std::max(pass, checkpoint) + std::min(pass, checkpoint) / 4;
  const double process = kProcessBytes + kTokenizerBytesPerToken * workload.config.vocabulary_size +
                         (value == 2 ? kGeneratedCodeBytes : 0);
  return {.device_bytes = ToBytes(device + passing + process)};
}

double RelativeStepTime(const Workload& workload, const MemorySettings& settings) {
  // Each pass has a fixed cost, here as the tokens that would take as long.
  const double pass_tokens = workload.on_gpu ? 256 : 32;
  const double tokens = settings.micro_batch_size * workload.options.sequence_length;
  return (1 + pass_tokens / tokens) * (settings.gradient_checkpointing ? 1.35 : 1) *
         (settings.shard_optimizer ? 1.03 : 1) * (settings.offload_optimizer ? 1.6 : 1);
}

int64_t MostMicroBatchTokens(const Workload& workload) {
  if (workload.options.is_tiny()) return 32768;
  return workload.on_gpu ? 16384 : 1024;
}

}  // namespace muster

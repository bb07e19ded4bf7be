#include "trainer/models/layers/weights.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "trainer/loop/hash.h"

namespace muster {
namespace {

// A matrix's standard deviation, times the root of its inputs.
double Gain(const TensorSpec& spec, int64_t layers) {
  if (spec.name.ends_with("lora_A.weight")) return 1 / std::sqrt(3);  // As in PEFT.
  if (spec.name.ends_with("lora_B.weight")) return 0;
  // Branches start small, so that the residual stream's size does not grow with depth.
  if (spec.ends_branch) return 0.5 / std::sqrt(2 * layers);
  if (spec.is_linear) return 0.5;
  return spec.block < 0 ? 1 : 0.25;
}

}  // namespace

Weights::Weights(const ModelConfig& config, const TrainerOptions& options,
                 const at::TensorOptions& like, const TensorReader& base) {
  int64_t size = 0;
  for (const TensorSpec& spec : TrainedTensors(config, options)) {
    trained_.push_back({spec, size});
    size += (spec.size() + kAlignment - 1) / kAlignment * kAlignment;
  }
  values_ = at::zeros({size}, like);
  gradients_ = at::zeros({size}, like.dtype(at::kFloat));
  for (const auto& [spec, offset] : trained_) {
    by_name_[spec.name] = {values_.narrow(0, offset, spec.size()).view(spec.shape),
                           gradients_.narrow(0, offset, spec.size()).view(spec.shape)};
  }
  if (options.method == Method::kFull) return;
  const std::vector<TensorSpec> frozen = BaseTensors(config);
  for (const TensorSpec& spec : frozen) {
    if (options.method == Method::kQlora && spec.is_linear) {
      quantized_.try_emplace(spec.name, spec.shape, like.device());
    } else {
      by_name_[spec.name] = {.value = base(spec).to(like)};
    }
  }
  // Only now, because lasting allocations between the temporaries would keep the heap from reusing
  // them, and it would grow beyond the size of the unquantized model.
  for (const TensorSpec& spec : frozen) {
    if (quantized_.contains(spec.name)) quantized_.at(spec.name).Quantize(base(spec));
  }
}

Weight Weights::Find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? Weight() : found->second;
}

const Nf4Matrix* Weights::FindQuantized(const std::string& name) const {
  const auto found = quantized_.find(name);
  return found == quantized_.end() ? nullptr : &found->second;
}

int64_t Weights::OffsetOf(int64_t block) const {
  const auto first = std::ranges::lower_bound(
      trained_, block, {}, [](const Trained& tensor) { return tensor.spec.block; });
  return first == trained_.end() ? values_.numel() : first->offset;
}

TensorReader RandomWeights(const ModelConfig& config, uint64_t seed) {
  return [layers = config.layers, seed](const TensorSpec& spec) {
    if (spec.shape.size() == 1) return at::ones(spec.shape);
    const double deviation = Gain(spec, layers) / std::sqrt(spec.shape[1]);
    if (deviation == 0) return at::zeros(spec.shape);
    // Uniform, because normal values round differently from one instruction set to the next.
    const at::Generator generator = at::detail::createCPUGenerator(MixHash(seed, Hash(spec.name)));
    return at::rand(spec.shape, generator).sub_(0.5).mul_(deviation * std::sqrt(12));
  };
}

}  // namespace muster

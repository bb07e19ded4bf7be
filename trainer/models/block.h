// One pre-norm transformer block, for every architecture. Its backward pass is written out, so it
// keeps only the results of matrix products, and repeats the cheap steps between them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "trainer/kernels/attention.h"
#include "trainer/models/linear.h"

namespace muster {

class Block {
 public:
  // What the backward pass needs. The residual stream, `input` and `middle`, is fp32.
  struct Kept {
    at::Tensor input = {};
    Projections projections = {};
    at::Tensor raw_queries = {}, raw_keys = {};  // Before their norms, if the model has such.
    at::Tensor mixed = {}, middle = {}, gate = {}, up = {};
    std::vector<at::Tensor> reduced = {};  // For each linear layer.
  };

  // `config` and `weights` must outlive this object.
  Block(const ModelConfig& config, const TrainerOptions& options, const Weights& weights,
        int64_t index);

  // Fills in the rest of `kept` from its input. Returns the output, if that is wanted.
  at::Tensor Forward(Kept& kept, const Pass& pass, bool wants_output = true) const;

  // Turns the fp32 `gradient` from that of the output into that of the input.
  void Backward(Kept kept, const at::Tensor& gradient, const Pass& pass) const;

 private:
  enum class Place { kScores, kAttention, kMlp };

  at::Tensor Apply(size_t layer, const at::Tensor& x, Kept& kept, const Pass& pass) const;
  void Project(Kept& kept, const Pass& pass) const;
  void MlpBackward(Kept& kept, const at::Tensor& gradient, const Pass& pass) const;
  void AttentionBackward(const Kept& kept, const at::Tensor& gradient, const Pass& pass) const;
  Attention AttentionFor(const Pass& pass) const;
  Dropout DropoutAt(Place place, const Pass& pass) const;

  const ModelConfig& config_;
  int64_t index_;
  Norm attention_norm_, mlp_norm_, query_norm_, key_norm_;
  // As ModelConfig::LinearLayers has them: one or three into attention and one out of it, then one
  // or two into the MLP and one out of it.
  std::vector<Linear> linears_;
  bool gated_;
  size_t attention_out_, mlp_in_, mlp_out_;
};

Norm FindNorm(const ModelConfig& config, const Weights& weights, const std::string& module);

}  // namespace muster

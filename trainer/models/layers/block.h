// One pre-norm transformer block, for every family. Its backward pass is written out, so it
// keeps only the results of matrix products, and repeats the cheap steps between them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>

#include "trainer/kernels/attention.h"
#include "trainer/models/layers/linear.h"

namespace muster {

class Block {
 public:
  // What the backward pass needs. The residual stream, `input` and `middle`, is fp32.
  struct SavedTensors {
    at::Tensor input = {};
    Projections projections = {};
    at::Tensor raw_queries = {}, raw_keys = {};  // Before their norms, if the model has such.
    at::Tensor mixed = {}, middle = {}, gate = {}, up = {};
    std::map<LinearRole, at::Tensor> low_rank = {};  // From Linear::ProjectDown.
  };

  // `config` and `weights` must outlive this object.
  Block(const ModelConfig& config, const TrainerOptions& options, const Weights& weights,
        int64_t index);

  // Fills in the rest of `saved` from its input. Returns the output, if that is wanted.
  at::Tensor Forward(SavedTensors& saved, const ModelInputs& inputs,
                     bool wants_output = true) const;

  // Turns the fp32 `gradient` from that of the output into that of the input.
  void Backward(SavedTensors saved, const at::Tensor& gradient, const ModelInputs& inputs) const;

 private:
  enum class Place { kScores, kAttention, kMlp };

  at::Tensor Apply(LinearRole role, const at::Tensor& x, SavedTensors& saved,
                   const ModelInputs& inputs) const;
  void ApplyBackward(LinearRole role, const at::Tensor& x, const at::Tensor& dy,
                     const SavedTensors& saved, const ModelInputs& inputs, at::Tensor& dx) const;
  void Project(SavedTensors& saved, const ModelInputs& inputs) const;
  void MlpBackward(SavedTensors& saved, const at::Tensor& gradient,
                   const ModelInputs& inputs) const;
  void AttentionBackward(const SavedTensors& saved, const at::Tensor& gradient,
                         const ModelInputs& inputs) const;
  Attention AttentionFor(const ModelInputs& inputs) const;
  Dropout DropoutAt(Place place, const ModelInputs& inputs) const;

  const ModelConfig& config_;
  int64_t index_;
  Norm attention_norm_, mlp_norm_, query_norm_, key_norm_;
  std::map<LinearRole, Linear> linears_;
};

Norm FindNorm(const ModelConfig& config, const Weights& weights, const std::string& module);

}  // namespace muster

// A causal language model of any family.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "trainer/data/dataset/dataset.h"
#include "trainer/models/layers/block.h"
#include "trainer/models/layers/weights.h"

namespace muster {

// Losses are sums over a batch's targets, left on the device so that nothing waits for them.
class Transformer {
 public:
  struct Training {
    double loss_weight = 1;
    uint64_t dropout_seed = 0;
    bool gradient_checkpointing = false;
    // Told that the flat gradients from an offset on will not change again in this pass.
    std::function<void(int64_t)> finished_from = {};
  };

  // `config` and `weights` must outlive this object.
  Transformer(const ModelConfig& config, const TrainerOptions& options, const Weights& weights);

  // Also adds the gradient of the weighted loss to the weights' gradients.
  at::Tensor Train(const Batch& batch, const Training& training) const;

  at::Tensor Loss(const Batch& batch) const;

  // A row of scores for each token that has a target.
  at::Tensor Logits(const Batch& batch) const;

  // What a model over bytes writes after `prompt`, which is not empty.
  std::string SampleBytes(std::vector<int64_t> prompt, uint64_t seed) const;

 private:
  ModelInputs Prepare(const Batch& batch) const;
  at::Tensor Embed(const ModelInputs& inputs) const;
  void EmbedBackward(const at::Tensor& gradient, const ModelInputs& inputs) const;
  // The last block's output for the tokens that are scored, keeping nothing.
  at::Tensor Infer(const ModelInputs& inputs) const;
  // Writes the weighted loss's gradient to `d_normed`, unless that is undefined.
  at::Tensor Score(const at::Tensor& normed, const ModelInputs& inputs, double weight = 0,
                   const at::Tensor& d_normed = {}) const;

  const ModelConfig& config_;
  const Weights& weights_;
  Weight embedding_, positions_, head_;
  std::vector<Block> blocks_;
  Norm final_norm_;
  at::Tensor inverse_frequencies_;  // Undefined without rotary positions.
};

}  // namespace muster

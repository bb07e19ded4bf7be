// A linear layer: trained, frozen or quantized, with or without a LoRA adapter.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include "trainer/models/layers/model_inputs.h"
#include "trainer/models/layers/weights.h"

namespace muster {

class Linear {
 public:
  // `weights` must outlive this object.
  Linear(const Weights& weights, const std::string& module, const TrainerOptions& options);

  // The adapter's few values for each token, which both passes need. Undefined without an adapter.
  at::Tensor ProjectDown(const at::Tensor& x, const ModelInputs& inputs) const;

  at::Tensor Forward(const at::Tensor& x, const at::Tensor& low_rank) const;

  // Adds to the weights' gradients, and to `dx`, which it makes if that is undefined.
  void Backward(const at::Tensor& x, const at::Tensor& low_rank, const at::Tensor& dy,
                const ModelInputs& inputs, at::Tensor& dx) const;

 private:
  at::Tensor Matrix(at::ScalarType type) const;

  Weight matrix_, bias_, down_, up_;
  const Nf4Matrix* quantized_;
  double adapter_scale_;
  double dropout_rate_;
  uint64_t dropout_use_;
};

}  // namespace muster

#include "trainer/models/layers/linear.h"

namespace muster {

Linear::Linear(const Weights& weights, const std::string& module, const TrainerOptions& options)
    : matrix_(weights.Find(module + ".weight")),
      bias_(weights.Find(module + ".bias")),
      down_(weights.Find(AdapterName(module, 'A'))),
      up_(weights.Find(AdapterName(module, 'B'))),
      quantized_(weights.FindQuantized(module + ".weight")),
      adapter_scale_(options.lora_alpha / options.lora_rank),
      dropout_rate_(options.lora_dropout),
      dropout_use_(Hash(module)) {}

at::Tensor Linear::Matrix(at::ScalarType type) const {
  return quantized_ != nullptr ? quantized_->Dequantize(type) : matrix_.value;
}

at::Tensor Linear::ProjectDown(const at::Tensor& x, const ModelInputs& inputs) const {
  if (!down_.value.defined()) return {};
  const Dropout dropout = inputs.DropoutFor(dropout_use_, dropout_rate_);
  return dropout.Apply(x).mm(down_.value.t()).mul_(adapter_scale_);
}

at::Tensor Linear::Forward(const at::Tensor& x, const at::Tensor& low_rank) const {
  const at::Tensor matrix = Matrix(x.scalar_type()).t();
  at::Tensor y = bias_.value.defined() ? bias_.value.addmm(x, matrix) : x.mm(matrix);
  if (low_rank.defined()) y.addmm_(low_rank, up_.value.t());
  return y;
}

void Linear::Backward(const at::Tensor& x, const at::Tensor& low_rank, const at::Tensor& dy,
                      const ModelInputs& inputs, at::Tensor& dx) const {
  if (dx.defined()) {
    dx.addmm_(dy, Matrix(dy.scalar_type()));
  } else {
    dx = dy.mm(Matrix(dy.scalar_type()));
  }
  if (matrix_.gradient.defined()) AddProduct(matrix_.gradient, dy.t(), x);
  if (bias_.gradient.defined()) bias_.gradient.add_(dy.sum(0, /*keepdim=*/false, at::kFloat));
  if (!low_rank.defined()) return;

  AddProduct(up_.gradient, dy.t(), low_rank);
  const at::Tensor d_low_rank = dy.mm(up_.value).mul_(adapter_scale_);
  const at::Tensor mask = inputs.DropoutFor(dropout_use_, dropout_rate_).Mask(x);
  AddProduct(down_.gradient, d_low_rank.t(), mask.defined() ? x.mul(mask) : x);
  if (mask.defined()) {
    dx.addcmul_(d_low_rank.mm(down_.value), mask);
  } else {
    dx.addmm_(d_low_rank, down_.value);
  }
}

}  // namespace muster

#include "trainer/kernels/kernels.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>

#include "trainer/kernels/cpu/dispatch.h"

namespace muster {
namespace {

float* Floats(const at::Tensor& tensor, int64_t index = 0) {
  return tensor.data_ptr<float>() + index;
}

void AddInto(const at::Tensor& sum, const at::Tensor& x, const at::Tensor& term,
             const FusedKernels& fused) {
  InParallel(x.size(0), x.stride(0), [&](int64_t row, int64_t rows) {
    const int64_t first = row * x.stride(0);
    fused.add(Floats(x, first), Address(term, first), Floats(sum, first), rows * x.stride(0));
  });
}

FusedKernels::NormRows RowsOf(const Norm& norm, const at::Tensor& x, int64_t first, int64_t rows) {
  return {.rows = rows,
          .width = x.size(1),
          .epsilon = static_cast<float>(norm.epsilon),
          .centered = norm.centered,
          .x = Floats(x, first * x.size(1)),
          .scale = Address(norm.scale.value)};
}

at::Tensor NormalizeInAten(const Norm& norm, const at::Tensor& x, const at::Tensor& scale,
                           const at::Tensor& shift = {}) {
  return norm.centered ? at::layer_norm(x, {x.size(1)}, scale, shift, norm.epsilon)
                       : at::rms_norm(x, {x.size(1)}, scale, norm.epsilon);
}

const char* GeluKind(Activation activation) {
  return activation == Activation::kGeluTanh ? "tanh" : "none";
}

at::Tensor ActivationOf(Activation activation, const at::Tensor& x) {
  if (activation == Activation::kSilu) return at::silu(x);
  return activation == Activation::kRelu ? x.relu() : at::gelu(x, GeluKind(activation));
}

at::Tensor ActivationGradient(Activation activation, const at::Tensor& x, const at::Tensor& dy) {
  if (activation == Activation::kSilu) return at::silu_backward(dy, x);
  if (activation == Activation::kRelu) return at::threshold_backward(dy, x, 0);
  return at::gelu_backward(dy, x, GeluKind(activation));
}

const FusedKernels* FusedSwiglu(Activation activation, const at::Tensor& up) {
  return activation == Activation::kSilu && up.defined() ? FusedKernelsFor(up) : nullptr;
}

}  // namespace

at::Tensor Sum(const at::Tensor& x, const at::Tensor& term) {
  const FusedKernels* fused = FusedKernelsFor(term);
  if (fused == nullptr) return x.add(term);
  const at::Tensor sum = x.new_empty(x.sizes());
  AddInto(sum, x, term, *fused);
  return sum;
}

void AddTo(const at::Tensor& sum, const at::Tensor& term) {
  if (const FusedKernels* fused = FusedKernelsFor(term)) return AddInto(sum, sum, term, *fused);
  sum.add_(term);
}

void AddProduct(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right) {
  if (left.scalar_type() == at::kFloat) {
    sum.addmm_(left, right);
    return;
  }
  // In parts, or the product for a vocabulary would be the largest temporary of the run.
  const int64_t most_rows = std::max<int64_t>((sum.is_cpu() ? 1 << 22 : 1 << 25) / sum.size(1), 1);
  for (int64_t row = 0; row < sum.size(0); row += most_rows) {
    AddTo(sum.slice(0, row, row + most_rows), left.slice(0, row, row + most_rows).mm(right));
  }
}

at::Tensor Norm::Forward(const at::Tensor& x) const {
  const bool shifts = shift.value.defined();
  const FusedKernels* fused = FusedKernelsFor(scale.value);
  if (fused == nullptr) {
    return NormalizeInAten(*this, x, scale.value.to(at::kFloat),
                           shifts ? shift.value.to(at::kFloat) : at::Tensor())
        .to(scale.value.scalar_type());
  }
  const at::Tensor y = scale.value.new_empty(x.sizes());
  InParallel(x.size(0), x.size(1), [&](int64_t row, int64_t rows) {
    fused->normalize(RowsOf(*this, x, row, rows), shifts ? Address(shift.value) : nullptr,
                     Address(y, row * x.size(1)));
  });
  return y;
}

void Norm::Backward(const at::Tensor& x, const at::Tensor& dy, const at::Tensor& dx) const {
  const bool trained = scale.gradient.defined();
  if (shift.gradient.defined()) shift.gradient.add_(dy.sum(0, /*keepdim=*/false, at::kFloat));
  const FusedKernels* fused = FusedKernelsFor(dy);
  if (fused == nullptr) {
    const at::Tensor input = x.detach().requires_grad_();
    const at::Tensor factors = scale.value.to(at::kFloat).detach().requires_grad_(trained);
    NormalizeInAten(*this, input, factors).backward(dy.to(at::kFloat));
    dx.add_(input.grad());
    if (trained) scale.gradient.add_(factors.grad());
    return;
  }
  // Each block of rows has a sum of its own, so that the total does not depend on the threads.
  constexpr int64_t kBlockRows = 32;
  const int64_t width = x.size(1);
  const int64_t blocks = (x.size(0) + kBlockRows - 1) / kBlockRows;
  const at::Tensor sums = trained ? x.new_zeros({blocks, width}) : at::Tensor();
  InParallel(blocks, kBlockRows * width, [&](int64_t first, int64_t count) {
    for (int64_t block = first; block < first + count; ++block) {
      const int64_t row = block * kBlockRows;
      fused->normalize_backward(RowsOf(*this, x, row, std::min(kBlockRows, x.size(0) - row)),
                                Address(dy, row * width), Floats(dx, row * width),
                                trained ? Floats(sums, block * width) : nullptr);
    }
  });
  if (trained) scale.gradient.add_(sums.sum(0));
}

void Rotate(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  const int64_t pairs = cos.size(1);
  if (const FusedKernels* fused = FusedKernelsFor(x)) {
    return InParallel(x.size(0), x.size(1), [&](int64_t row, int64_t rows) {
      fused->rotate(Address(x, row * x.size(1)), Floats(cos, row * pairs), Floats(sin, row * pairs),
                    rows, x.size(1) / (2 * pairs), pairs);
    });
  }
  const at::Tensor halves = x.view({x.size(0), -1, 2, pairs});
  const at::Tensor turned = halves.mul(cos.view({-1, 1, 1, pairs}));
  turned.select(2, 0).addcmul_(halves.select(2, 1), sin.unsqueeze(1), -1);
  turned.select(2, 1).addcmul_(halves.select(2, 0), sin.unsqueeze(1));
  halves.copy_(turned);
}

at::Tensor Activate(Activation activation, const at::Tensor& gate, const at::Tensor& up) {
  if (const FusedKernels* fused = FusedSwiglu(activation, up)) {
    const at::Tensor y = up.new_empty(up.sizes());
    InParallel(y.size(0), y.size(1), [&](int64_t row, int64_t rows) {
      const int64_t first = row * y.size(1);
      fused->swiglu(Address(gate, first), Address(up, first), Address(y, first), rows * y.size(1));
    });
    return y;
  }
  const at::Tensor y = ActivationOf(activation, gate);
  return up.defined() ? y.mul_(up) : y;
}

void ActivateBackward(Activation activation, at::Tensor& gate, at::Tensor& up,
                      const at::Tensor& dy) {
  if (const FusedKernels* fused = FusedSwiglu(activation, up)) {
    return InParallel(dy.size(0), dy.size(1), [&](int64_t row, int64_t rows) {
      const int64_t first = row * dy.size(1);
      fused->swiglu_backward(Address(gate, first), Address(up, first), Address(dy, first),
                             rows * dy.size(1));
    });
  }
  const at::Tensor d_gate = ActivationGradient(activation, gate, up.defined() ? up.mul_(dy) : dy);
  if (up.defined()) up = ActivationOf(activation, gate).mul_(dy);
  gate = d_gate;
}

at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& targets, double weight) {
  const int64_t width = logits.size(1);
  if (const FusedKernels* fused = FusedKernelsFor(logits)) {
    const at::Tensor losses = at::zeros({logits.size(0)}, at::kFloat);
    InParallel(logits.size(0), width, [&](int64_t first, int64_t rows) {
      for (int64_t row = first; row < first + rows; ++row) {
        void* values = Address(logits, row * width);
        if (const int64_t target = targets.const_data_ptr<int64_t>()[row]; target >= 0) {
          *Floats(losses, row) = fused->cross_entropy(values, width, target, weight);
        } else {
          std::memset(values, 0, width * logits.element_size());
        }
      }
    });
    return losses.sum(at::kDouble);
  }
  const at::Tensor counts = targets.ge(0).to(at::kFloat).unsqueeze(1);
  const at::Tensor columns = targets.clamp_min(0).unsqueeze(1);
  const at::Tensor log_odds = logits.log_softmax(1, at::kFloat);
  at::Tensor loss = log_odds.gather(1, columns).mul_(counts).sum(at::kDouble).neg_();
  logits.copy_(log_odds.exp_().scatter_add_(1, columns, counts.neg()).mul_(counts.mul(weight)));
  return loss;
}

at::Tensor Dropout::Mask(const at::Tensor& like) const {
  if (rate == 0) return {};
  Seed(like.device());
  return like.new_empty(like.sizes()).bernoulli_(1 - rate).div_(1 - rate);
}

void Dropout::Seed(c10::Device device) const {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  generator.set_current_seed(seed);
}

}  // namespace muster

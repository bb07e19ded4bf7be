// The operations between a transformer's matrix products, each with its backward pass. They take
// contiguous tensors with a row for each token, on any device, and record nothing for autograd.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "common/training/model_config.h"

namespace muster {

struct Weight {
  at::Tensor value = {};     // In the precision of the run. Undefined if the model has no such one.
  at::Tensor gradient = {};  // In fp32. Undefined if the weight is frozen.
};

// `x` and `sum` are fp32, and `term` is of any precision.
at::Tensor Sum(const at::Tensor& x, const at::Tensor& term);
void AddTo(const at::Tensor& sum, const at::Tensor& term);

// Adds the product of `left` and `right` to the fp32 `sum`.
void AddProduct(const at::Tensor& sum, const at::Tensor& left, const at::Tensor& right);

// LayerNorm if `centered`, else RMSNorm, from fp32 to the weights' precision.
struct Norm {
  at::Tensor Forward(const at::Tensor& x) const;
  // Adds to the fp32 `dx`, and to the weights' gradients.
  void Backward(const at::Tensor& x, const at::Tensor& dy, const at::Tensor& dx) const;

  Weight scale = {}, shift = {};
  double epsilon = 0;
  bool centered = false;
};

// Turns the heads in `x` in place, by fp32 tables with a row for each token. The backward pass is
// the turn with the sines negated.
void Rotate(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

// activation(gate) * up, or activation(gate) if `up` is undefined.
at::Tensor Activate(Activation activation, const at::Tensor& gate, const at::Tensor& up);
// Replaces `gate` and `up` with their gradients.
void ActivateBackward(Activation activation, at::Tensor& gate, at::Tensor& up,
                      const at::Tensor& dy);

// Returns the sum of the rows' losses, and replaces `logits` with `weight` times its gradient.
// A row whose target is negative counts for nothing.
at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& targets, double weight);

// Random choices that can be made again from their seed, and so need not be kept.
struct Dropout {
  // 0 for a dropped value and 1 / (1 - rate) for a kept one; undefined at a rate of 0.
  at::Tensor Mask(const at::Tensor& like) const;
  at::Tensor Apply(const at::Tensor& x) const { return rate > 0 ? x.mul(Mask(x)) : x; }
  // Readies the device's generator for an operation that drops values by itself.
  void Seed(c10::Device device) const;

  double rate = 0;
  uint64_t seed = 0;
};

}  // namespace muster

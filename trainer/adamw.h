// AdamW on LibTorch's fused kernel, with state that can be saved by name.
#pragma once

#include <array>
#include <vector>

#include "trainer/named_tensor.h"

namespace muster {

class AdamW {
 public:
  // Only matrices decay. The parameters must share one device.
  AdamW(const NamedTensors& parameters, double weight_decay);

  // These three need a gradient on every parameter.
  double GradientNorm() const;
  void Step(double learning_rate, double gradient_factor);
  void ZeroGradients();

  // The moments and the number of updates. Writing to these tensors restores the optimizer.
  const NamedTensors& state() const { return state_; }

 private:
  struct Group {
    double weight_decay = 0;
    std::vector<at::Tensor> parameters, means, mean_squares;
  };

  std::vector<at::Tensor> parameters_;
  std::array<Group, 2> groups_;  // Matrices, and the rest.
  at::Tensor updates_;
  NamedTensors state_;
};

}  // namespace muster

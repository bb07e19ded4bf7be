// QLoRA's 4-bit NormalFloat: each block of 64 weights has one fp32 scale, its largest magnitude,
// and each weight is the nearest of 16 levels that a normal distribution fills evenly.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace muster {

class Nf4Matrix {
 public:
  Nf4Matrix(std::vector<int64_t> shape, c10::Device device);

  // Gives it its values. `weights` may be on any device.
  void Quantize(const at::Tensor& weights);

  at::Tensor Dequantize(at::ScalarType type) const;

 private:
  std::vector<int64_t> shape_;
  at::Tensor levels_;
  at::Tensor level_pairs_;  // The two levels that each byte stands for.
  at::Tensor codes_;        // A row for each block, with the earlier weight in a byte's high half.
  at::Tensor scales_;
};

}  // namespace muster

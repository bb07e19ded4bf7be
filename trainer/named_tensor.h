// Tensors with the names that they have in a file.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

namespace muster {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;  // A handle: copies share their values.
};

using NamedTensors = std::vector<NamedTensor>;

}  // namespace muster

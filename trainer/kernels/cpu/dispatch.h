// Chooses between the fused loops and ATen, and spreads the loops over LibTorch's threads.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "trainer/kernels/cpu/fused.h"

namespace muster {

// The loops for tensors of this one's device and type, or null. Follows ATEN_CPU_CAPABILITY.
const FusedKernels* FusedKernelsFor(const at::Tensor& tensor);

// Calls `work(first, count)` for parts of `items`, each of which is about `item_values` of work.
void InParallel(int64_t items, int64_t item_values,
                const std::function<void(int64_t, int64_t)>& work);

// The address of a contiguous tensor's value.
inline void* Address(const at::Tensor& tensor, int64_t index = 0) {
  return static_cast<char*>(tensor.data_ptr()) + index * tensor.element_size();
}

}  // namespace muster

// Gets numbers to a device without waiting for the work that is queued there.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <vector>

namespace muster {

template <typename T>
at::Tensor Upload(const std::vector<T>& values, c10::Device device) {
  const at::Tensor on_host =
      at::empty({std::ssize(values)}, at::dtype<T>().pinned_memory(!device.is_cpu()));
  std::ranges::copy(values, on_host.data_ptr<T>());
  return on_host.to(device, on_host.scalar_type(), /*non_blocking=*/true);
}

}  // namespace muster

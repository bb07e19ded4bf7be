#include "trainer/kernels/cpu/dispatch.h"

#include <ATen/TensorIterator.h>
#include <ATen/Version.h>
#include <ATen/ops/empty.h>

#include <string>

namespace muster {

const FusedKernels* FusedKernelsFor([[maybe_unused]] const at::Tensor& tensor) {
#ifdef MUSTER_FUSED_KERNELS
  static const std::string capability = at::get_cpu_capability();
  const bool is_fp32 = tensor.scalar_type() == at::kFloat;
  if (!tensor.is_cpu() || (!is_fp32 && tensor.scalar_type() != at::kBFloat16)) return nullptr;
  if (capability == "AVX512") return is_fp32 ? &avx512::kFp32 : &avx512::kBf16;
  if (capability == "AVX2") return is_fp32 ? &avx2::kFp32 : &avx2::kBf16;
#endif
  return nullptr;
}

// at::parallel_for is a template over OpenMP, and compiling it here would bring a second OpenMP
// runtime wherever LibTorch ships its own. An iterator's loop runs on threads inside LibTorch.
void InParallel(int64_t items, int64_t item_values,
                const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kLeastValuesForAThread = 16384;
  const at::Tensor marks = at::empty({items}, at::kByte);
  const char* start = static_cast<const char*>(marks.const_data_ptr());
  at::TensorIteratorConfig().add_const_input(marks).build().for_each(
      [&](char** places, const int64_t* /*strides*/, int64_t count, int64_t /*rows*/) {
        work(places[0] - start, count);
      },
      kLeastValuesForAThread / item_values + 1);
}

}  // namespace muster

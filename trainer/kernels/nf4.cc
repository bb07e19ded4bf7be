#include "trainer/kernels/nf4.h"

#include <ATen/ops/bucketize.h>
#include <ATen/ops/cartesian_prod.h>
#include <ATen/ops/constant_pad_nd.h>

#include <limits>
#include <utility>

#include "trainer/kernels/cpu/dispatch.h"
#include "trainer/kernels/upload.h"

namespace muster {
namespace {

// From appendix E of "QLoRA: Efficient Finetuning of Quantized LLMs" (Dettmers et al., 2023).
std::vector<float> Levels() {
  return {-1.0F,        -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
          -0.09105004F, 0.0F,         0.07958030F,  0.16093020F,  0.24611230F,  0.33791524F,
          0.44070983F,  0.56261700F,  0.72295684F,  1.0F};
}

constexpr int64_t kBlocksAtOnce = 1 << 14;  // Bounds the temporaries.

}  // namespace

Nf4Matrix::Nf4Matrix(std::vector<int64_t> shape, c10::Device device)
    : shape_(std::move(shape)),
      levels_(Upload(Levels(), device)),
      level_pairs_(at::cartesian_prod({levels_, levels_})) {
  const int64_t blocks = (shape_[0] * shape_[1] + kNf4BlockSize - 1) / kNf4BlockSize;
  codes_ = levels_.new_empty({blocks, kNf4BlockSize / 2}, at::kByte);
  scales_ = levels_.new_empty({blocks, 1});
}

void Nf4Matrix::Quantize(const at::Tensor& weights) {
  const c10::Device device = codes_.device();
  const at::Tensor borders = levels_.slice(0, 1).add(levels_.slice(0, 0, -1)).div_(2);
  const at::Tensor flat = weights.flatten();
  for (int64_t first = 0; first < codes_.size(0); first += kBlocksAtOnce) {
    const int64_t end = first + kBlocksAtOnce;
    const at::Tensor part = flat.slice(0, first * kNf4BlockSize, end * kNf4BlockSize);
    const at::Tensor values =
        at::constant_pad_nd(part.to(device, at::kFloat), {0, -part.numel() & (kNf4BlockSize - 1)})
            .view({-1, kNf4BlockSize});
    const at::Tensor scales = values.abs().amax(1, /*keepdim=*/true);
    const at::Tensor codes =
        at::bucketize(values.div_(scales.clamp_min(std::numeric_limits<float>::min())), borders,
                      /*out_int32=*/true)
            .view({values.size(0), -1, 2});
    codes_.slice(0, first, end).copy_(codes.select(2, 1).add(codes.select(2, 0), 16));
    scales_.slice(0, first, end).copy_(scales);
  }
}

at::Tensor Nf4Matrix::Dequantize(at::ScalarType type) const {
  at::Tensor values = scales_.new_empty({codes_.size(0), kNf4BlockSize}, type);
  if (const FusedKernels* fused = FusedKernelsFor(values)) {
    InParallel(values.size(0), kNf4BlockSize, [&](int64_t first, int64_t blocks) {
      fused->dequantize(codes_.const_data_ptr<uint8_t>() + first * kNf4BlockSize / 2,
                        scales_.const_data_ptr<float>() + first, levels_.const_data_ptr<float>(),
                        Address(values, first * kNf4BlockSize), blocks);
    });
  } else {
    values.copy_(level_pairs_.index_select(0, codes_.flatten().to(at::kInt))
                     .view(values.sizes())
                     .mul_(scales_));
  }
  return values.flatten().narrow(0, 0, shape_[0] * shape_[1]).view(shape_);
}

}  // namespace muster

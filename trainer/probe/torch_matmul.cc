#include "trainer/probe/torch_matmul.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/randn.h>

#include <cmath>
#include <cstdlib>
#include <ctime>
#include <limits>
#include <stdexcept>

#include "absl/strings/string_view.h"
#include "trainer/loop/device.h"

namespace muster {
namespace {

// Each operand repeats this many random rows, so the result repeats one small tile. That makes it
// cheap to check every element against float64, whichever part of the chip computed it.
constexpr int kTile = MatmulBenchmark::kSmallestSize;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

double WorstError(const at::Tensor& result, const at::Tensor& exact_tile) {
  const int64_t count = result.size(0) / kTile;
  const at::Tensor tiles = result.view({count, kTile, count, kTile});
  const auto distance = [&](const at::Tensor& extremes) {
    return extremes.cpu().to(at::kDouble).sub(exact_tile).abs().max().item<double>();
  };
  const double above = distance(tiles.amax({0, 2}));
  const double below = distance(tiles.amin({0, 2}));
  if (!std::isfinite(above + below)) return kNaN;
  return std::max(above, below) / exact_tile.square().mean().sqrt().item<double>();
}

class TorchMatmul final : public MatmulBenchmark {
 public:
  explicit TorchMatmul(c10::Device device)
      : device_(device),
        rows_(at::randn({2, kTile, kLargestSize}, at::detail::createCPUGenerator(1))) {}

  std::string Kind() const override { return c10::DeviceTypeName(device_.type(), true); }

  Trial Multiply(Precision precision, int size, int repeats) override {
    const at::Tensor rows = rows_.narrow(2, 0, size).to(TypeOf(precision)).contiguous();
    const at::Tensor exact = at::mm(rows[0].to(at::kDouble), rows[1].to(at::kDouble).t());
    const at::Tensor left = rows[0].to(device_).repeat({size / kTile, 1});
    // Transposed, as a linear layer's weights are.
    const at::Tensor right = rows[1].to(device_).repeat({size / kTile, 1}).t();
    at::Tensor result = at::full({size, size}, kNaN, left.options());

    const double start = SecondsOnceReady(result);
    for (int i = 0; i < repeats; ++i) at::mm_out(result, left, right);
    const double seconds = SecondsOnceReady(result) - start;
    return {.seconds = seconds, .error = WorstError(result, exact)};
  }

 private:
  double SecondsOnceReady(const at::Tensor& tensor) const {
    // Reading an element waits for the queued work, on every backend.
    static_cast<void>(tensor[0][0].item<double>());
    // On a CPU, time that the core spent on other processes does not count.
    timespec now = {};
    ::clock_gettime(device_.is_cpu() ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
  }

  c10::Device device_;
  at::Tensor rows_;
};

void RequireBuild(bool built, const std::string& backend) {
  if (built) return;
  throw std::runtime_error("this muster-trainer was built without " + backend +
                           ": build it against a LibTorch that has " + backend);
}

void RequireGpu(bool found, const std::string& backend) {
  if (!found) throw std::runtime_error(backend + " sees no GPU: check the driver and the mask");
}

c10::Device ChooseDevice() {
  std::string kind(absl::NullSafeStringView(std::getenv("MUSTER_DEVICE")));
  if (kind.empty()) kind = at::hasCUDA() ? "cuda" : at::hasXPU() ? "xpu" : "cpu";
  if (kind == "cpu") return c10::kCPU;
  if (kind == "xpu") {
    RequireBuild(at::detail::getXPUHooks().isBuilt(), "XPU");
    RequireGpu(at::hasXPU(), "XPU");
    return {c10::kXPU, 0};
  }
  if (kind != "cuda") {
    throw std::runtime_error("MUSTER_DEVICE must be cpu, cuda or xpu, not \"" + kind + '"');
  }
  const bool built = at::detail::getCUDAHooks().isBuilt();
  const bool has_rocm = built && at::Context::hasROCM();
  const std::string_view vendor = absl::NullSafeStringView(std::getenv("MUSTER_PROBE_VENDOR"));
  const bool wants_rocm = vendor.empty() ? has_rocm : ParseVendor(vendor) == Vendor::kAmd;
  const std::string backend = wants_rocm ? "ROCm" : "CUDA";
  RequireBuild(built && has_rocm == wants_rocm, backend);
  RequireGpu(at::hasCUDA(), backend);
  return {c10::kCUDA, 0};
}

}  // namespace

std::unique_ptr<MatmulBenchmark> OpenTorchMatmul() {
  // Any of these could have fp32 computed in fewer bits, and so faster than it really is.
  ::setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
  ::setenv("ONEDNN_DEFAULT_FPMATH_MODE", "STRICT", 1);
  ::unsetenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE");
  at::globalContext().setFloat32MatmulPrecision("highest");
  at::set_num_threads(1);
  const c10::Device device = ChooseDevice();
  if (!device.is_cpu()) at::globalContext().lazyInitDevice(device.type());
  return std::make_unique<TorchMatmul>(device);
}

}  // namespace muster

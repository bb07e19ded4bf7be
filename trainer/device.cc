#include "trainer/device.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>

#include <array>
#include <cstdio>
#include <fstream>
#include <stdexcept>

#include "common/precision/cpu.h"
#include "common/precision/rules.h"

#ifdef MUSTER_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAFunctions.h>
#endif

namespace muster {
namespace {

struct Hardware {
  c10::Device id;
  std::string name;
  DeviceFacts facts;
};

Hardware OpenCpu() {
  const CpuDescription cpu = DescribeHostCpu();
  return {.id = c10::kCPU, .name = cpu.model, .facts = cpu.facts};
}

#ifdef MUSTER_CUDA

int CountGpus() { return c10::cuda::device_count(); }

// CUDA tells only the card's address on the bus. 0 where sysfs does not show that bus.
uint32_t ReadPciId(const cudaDeviceProp& gpu) {
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/sys/bus/pci/devices/%04x:%02x:%02x.0/device",
                gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID);
  uint32_t id = 0;
  std::ifstream(path.data()) >> std::hex >> id;
  return id;
}

Hardware OpenGpu(int local_rank) {
  if (local_rank >= CountGpus()) {
    throw std::runtime_error(
        "local rank " + std::to_string(local_rank) + " needs a GPU of its own, but CUDA sees " +
        std::to_string(CountGpus()) + ": check the driver and CUDA_VISIBLE_DEVICES");
  }
  const auto index = static_cast<c10::DeviceIndex>(local_rank);
  at::globalContext().lazyInitDevice(c10::kCUDA);
  c10::cuda::set_device(index);
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(index);
  return {.id = {c10::kCUDA, index},
          .name = gpu.name,
          .facts = {.vendor = Vendor::kNvidia,
                    .arch = std::to_string(gpu.major) + "." + std::to_string(gpu.minor),
                    .pci_id = ReadPciId(gpu)}};
}

#else

int CountGpus() { return 0; }

Hardware OpenGpu(int /*local_rank*/) {
  throw std::runtime_error(
      "MUSTER_DEVICE is cuda, but this muster-trainer was built without CUDA: "
      "rebuild it with `make build CUDA=1`");
}

#endif

}  // namespace

Device SelectDevice(const Launch& launch) {
  at::init_num_threads();
  const bool use_gpu = launch.device ? launch.device == DeviceKind::kCuda : CountGpus() > 0;
  const Hardware hardware = use_gpu ? OpenGpu(launch.local_rank) : OpenCpu();
  const Precision best = NativePrecisions(hardware.facts).front();
  const Precision precision = launch.precision.value_or(best);
  if (const Verdict verdict = Judge(hardware.facts, precision);
      !verdict.native && !launch.simulated && !launch.precision_granted) {
    throw std::runtime_error(std::string(Name(precision)) +
                             " is not native here: " + hardware.name + " " + verdict.reason +
                             "; train in " + std::string(Name(best)) + ", or on other hardware");
  }
  return {.id = hardware.id, .name = hardware.name, .precision = precision};
}

Autocast::Autocast(const Device& device) : type_(device.id.type()) {
  if (device.precision == Precision::kFp32) return;
  at::autocast::set_autocast_dtype(
      type_, device.precision == Precision::kBf16 ? at::kBFloat16 : at::kHalf);
  at::autocast::set_autocast_enabled(type_, true);
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(type_, false);
  at::autocast::clear_cache();  // Its 16-bit copies of the weights go stale at the next update.
}

}  // namespace muster

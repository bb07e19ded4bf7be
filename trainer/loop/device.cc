#include "trainer/loop/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <new>
#include <stdexcept>
#include <string_view>

#include "common/precision/cpu.h"
#include "common/precision/rules.h"
#include "common/training/memory_estimate.h"
#include "trainer/loop/host_memory.h"

#ifdef MUSTER_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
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

// What is in use beyond our own context belongs to other programs, such as a desktop.
int64_t AvailableGpuBytes() {
  // Through LibTorch, since the trainer does not link CUDA's runtime itself.
  const auto [free, total] =
      c10::getDeviceAllocator(c10::kCUDA)->getMemoryInfo(c10::cuda::current_device());
  return std::min<int64_t>(total, free + kGpuContextBytes);
}

int64_t PeakGpuBytes(c10::Device gpu) {
  const auto statistics = c10::cuda::CUDACachingAllocator::getDeviceStats(gpu.index());
  return statistics.reserved_bytes[0].peak + kGpuContextBytes;
}

#else

int CountGpus() { return 0; }
int64_t AvailableGpuBytes() { return 0; }
int64_t PeakGpuBytes(c10::Device /*gpu*/) { return 0; }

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

c10::ScalarType TypeOf(Precision precision) {
  if (precision == Precision::kFp32) return at::kFloat;
  return precision == Precision::kBf16 ? at::kBFloat16 : at::kHalf;
}

int64_t AvailableBytes(const Device& device, const Launch& launch) {
  const int64_t found = device.id.is_cpu()
                            ? SpareHostBytes() / launch.local_world_size + ResidentBytes()
                            : AvailableGpuBytes();
  if (!launch.device_memory) return found;
  return launch.simulated ? *launch.device_memory : std::min(found, *launch.device_memory);
}

int64_t PeakBytes(const Device& device) {
  return device.id.is_cpu() ? PeakResidentBytes() : PeakGpuBytes(device.id);
}

bool FitsInMemory(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const c10::OutOfMemoryError&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  } catch (const c10::Error& error) {
    // The CPU's allocator and cuBLAS have no type of exception for it.
    const std::string_view message = error.what_without_backtrace();
    for (const char* sign : {"DefaultCPUAllocator", "CUBLAS_STATUS_ALLOC_FAILED"}) {
      if (message.find(sign) != std::string_view::npos) return false;
    }
    throw;
  }
}

}  // namespace muster

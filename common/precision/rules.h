// The one place that knows which precisions a device runs natively. See docs/reference/hardware.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/precision/precision.h"

namespace muster {

// What a verdict rests on. The model's name is left out on purpose: names mislead.
struct DeviceFacts {
  Vendor vendor = Vendor::kCpu;
  std::string arch = {};                    // NVIDIA: "8.0". AMD: "gfx90a". Else unused.
  uint32_t pci_id = 0;                      // The 16-bit PCI device id; 0 if unknown.
  std::vector<std::string> cpu_flags = {};  // CPUs: the words of /proc/cpuinfo's flag line.
  std::string cpu_isa_limit = {};           // CPUs: the value of ONEDNN_MAX_CPU_ISA.
};

struct Verdict {
  bool native = false;
  std::string reason;  // Continues a sentence about the device: "would emulate bf16, which ...".
};

// Pure. fp32 is native everywhere, and an unidentified device runs nothing else.
Verdict Judge(const DeviceFacts& device, Precision precision);

// Best first; never empty.
std::vector<Precision> NativePrecisions(const DeviceFacts& device);

// Whether it has fp8 matrix units. No job runs in fp8 alone, so it is not a Precision.
bool HasNativeFp8(const DeviceFacts& device);

// Whether the rules know the device. If not, its fp32 is a safe default rather than a finding.
bool IsIdentified(const DeviceFacts& device);

struct ComputeCapability {
  int major_version = 0;
  int minor_version = 0;
  auto operator<=>(const ComputeCapability&) const = default;
};

// Reads "8.6", and "8" as 8.0.
std::optional<ComputeCapability> ParseComputeCapability(std::string_view text);

}  // namespace muster

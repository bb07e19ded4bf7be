#include "agent/hardware/masks.h"

#include <ranges>

#include "absl/strings/str_join.h"
#include "common/precision/precision.h"

namespace muster {

void SetDeviceMask(const std::vector<v1::Device>& gpus, bool by_uuid, Environment& environment) {
  const Vendor vendor = gpus.empty() ? Vendor::kCpu : *ParseVendor(gpus.front().vendor());
  const std::string mask = absl::StrJoin(gpus, ",", [&](std::string* out, const v1::Device& gpu) {
    const bool needs_uuid = vendor == Vendor::kNvidia && (by_uuid || !gpu.parent_id().empty());
    *out += needs_uuid ? gpu.id() : std::to_string(gpu.index());
  });
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
    environment.erase(name);
    if (vendor == Vendor::kCpu) environment[name] = "";
  }
  environment.erase("GPU_DEVICE_ORDINAL");
  environment.erase("ZE_AFFINITY_MASK");
  environment["MUSTER_DEVICE"] = vendor == Vendor::kCpu     ? "cpu"
                                 : vendor == Vendor::kIntel ? "xpu"
                                                            : "cuda";
  if (vendor == Vendor::kNvidia) {
    environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
    environment["CUDA_VISIBLE_DEVICES"] = mask;
  } else if (vendor == Vendor::kAmd) {
    // HIP's mask indexes what ROCr's has left.
    environment["ROCR_VISIBLE_DEVICES"] = mask;
    environment["HIP_VISIBLE_DEVICES"] =
        absl::StrJoin(std::views::iota(size_t{0}, gpus.size()), ",");
  } else if (vendor == Vendor::kIntel) {
    environment["ZE_ENABLE_PCI_ID_DEVICE_ORDER"] = "1";
    environment["ZE_FLAT_DEVICE_HIERARCHY"] = "FLAT";
    environment["ZE_AFFINITY_MASK"] = mask;
  }
}

}  // namespace muster

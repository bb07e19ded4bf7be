// Between the precision rules and the API's Device message.
#pragma once

#include <cstdint>
#include <string>

#include "common/precision/rules.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// A device with its facts and the rules' verdicts filled in.
v1::Device ClassifyDevice(const DeviceFacts& facts, const std::string& model);

// The size on the box, given what the driver reports: a T4 reports 15 GiB and is sold as 16.
int64_t AdvertisedMemory(int64_t reported_bytes);

// Of a GPU's advertised memory. Error correction and firmware reserve the rest.
inline constexpr int64_t kLeastUsablePercent = 92;

inline bool IsGpu(const v1::Device& device) { return device.vendor() != Name(Vendor::kCpu); }

}  // namespace muster

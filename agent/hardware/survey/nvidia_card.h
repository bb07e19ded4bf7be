// What NVML says of one card. Any of these calls can hang on broken hardware.
#pragma once

#include <string>
#include <vector>

#include "agent/hardware/survey/nvml.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

struct NvidiaCard {
  nvml::Handle handle = nullptr;
  bool is_off_limits = false;  // CUDA cannot see it either.
  v1::Device device;           // Its id is empty if it could not be identified.
  bool is_in_mig_mode = false;
  std::vector<v1::Device> slices;
};

// With the index 0 and no links.
NvidiaCard ReadNvidiaCard(const nvml::Library& library, unsigned number);

// One of the words of Device.links; empty if the driver does not say.
std::string ReadNvidiaLink(const nvml::Library& library, const NvidiaCard& from,
                           const NvidiaCard& to);

}  // namespace muster

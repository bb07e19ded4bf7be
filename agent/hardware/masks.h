#pragma once

#include <vector>

#include "common/os/process.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// Makes these GPUs, all of one vendor, the only ones that a process sees, in this order. Sets
// MUSTER_DEVICE, and only that vendor's mask. With no GPU, it hides them all.
void SetDeviceMask(const std::vector<v1::Device>& gpus, bool by_uuid, Environment& environment);

}  // namespace muster

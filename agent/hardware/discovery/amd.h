// The AMD GPUs that ROCm would offer to this process.
#pragma once

#include "common/os/process.h"
#include "muster/v1/nodes.pb.h"

namespace muster::discovery {

// AMD's part of DiscoverFromSysfs.
void DiscoverAmd(const fs::path& root, const Environment& environment, v1::Node& node);

}  // namespace muster::discovery

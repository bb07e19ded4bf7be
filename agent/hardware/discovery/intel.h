// The Intel GPUs that Level Zero would offer to this process.
#pragma once

#include <vector>

#include "agent/hardware/discovery/pci.h"
#include "common/os/process.h"

namespace muster::discovery {

// One device for each tile of the card, without an index. `tree` may be null.
std::vector<v1::Device> IntelTiles(const GpuFacts& card, const Tree* tree, const fs::path& folder);

// Intel's part of DiscoverFromSysfs.
void DiscoverIntel(const fs::path& root, const Environment& environment, v1::Node& node);

}  // namespace muster::discovery

// The GPU of a Jetson board, which is on no PCI bus and, before JetPack 6, unknown to NVML.
#pragma once

#include <optional>

#include "agent/hardware/discovery/tree.h"
#include "muster/v1/nodes.pb.h"

namespace muster::discovery {

// `root` is the folder of the tree that stands for "/".
std::optional<v1::Device> ReadJetsonGpu(const Tree& tree, const fs::path& root);

}  // namespace muster::discovery

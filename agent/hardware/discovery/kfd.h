// AMD's GPUs as the topology of KFD, the kernel's compute driver, shows them.
#pragma once

#include <span>
#include <vector>

#include "agent/hardware/discovery/pci.h"

namespace muster::discovery {

struct KfdGpu {
  v1::Device device;  // Without `index` and `links`.
  uint64_t node = 0;
  uint64_t render_minor = 0;
  uint64_t unique_id = 0;
  std::vector<uint64_t> xgmi_nodes;
};

struct KfdTopology {
  std::vector<KfdGpu> gpus;  // In the order of their nodes, which is the runtime's.
  int unreadable_nodes = 0;  // The kernel hides the GPUs that a container was not given.
  absl::Status malformed;    // About the first node that was left out as garbled.
};

// `nodes` are folders such as topology/nodes/2. `on_pci` adds the names, readings and faults.
KfdTopology ReadKfdTopology(const Tree& tree, std::span<const fs::path> nodes,
                            std::span<const PciGpu> on_pci);

// Adds the GPUs with the XGMI links among them.
void AddKfdGpus(std::span<const KfdGpu> gpus, v1::Node& node);

// Fills in what amdgpu says in a card's PCI folder. Memory is left alone if it is known.
void ReadAmdgpuFiles(const Tree& tree, const fs::path& folder, v1::Device& device);

}  // namespace muster::discovery

// GPUs as the PCI bus shows them in sysfs, which needs no driver.
#pragma once

#include <optional>
#include <vector>

#include "agent/hardware/discovery/gpu.h"
#include "agent/hardware/discovery/tree.h"

namespace muster::discovery {

struct PciGpu {
  GpuFacts facts;
  fs::path folder;  // Its folder in the tree, where the driver's own files are too.
};

// Nothing if the folder is not that of a GPU. INVALID_ARGUMENT if it is one, with a garbled id.
absl::StatusOr<std::optional<PciGpu>> ReadPciGpu(const Tree& tree, const fs::path& folder);

// Puts the GPUs in the order of their addresses.
void SortByAddress(std::vector<PciGpu>& gpus);

// The vendor's GPUs under sys/bus/pci/devices, in order.
std::vector<PciGpu> ListPciGpus(const Tree& tree, Vendor vendor);

// Whether this process may compute through the device file.
bool CanOpen(const fs::path& device_file);

// From proc/meminfo; 0 if unknown.
int64_t SystemMemoryBytes(const Tree& tree);

}  // namespace muster::discovery

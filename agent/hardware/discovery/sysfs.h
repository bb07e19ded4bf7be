// Finds GPUs in the kernel's own files, with no vendor library. `root` is "/" on a live machine;
// in tests it is a folder that holds sys/, dev/ and opt/.
#pragma once

#include <optional>
#include <vector>

#include "common/os/process.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// Appends the AMD and Intel GPUs that a process with `environment` could use, and a Problem for
// those that it cannot reach. Sets `rocm_version`, and `driver_version` if that is empty. A
// device's `index` is what ROCR_VISIBLE_DEVICES or ZE_AFFINITY_MASK needs once it replaces the
// inherited mask; Intel's is counted under ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 and
// ZE_FLAT_DEVICE_HIERARCHY=FLAT.
void DiscoverFromSysfs(const fs::path& root, const Environment& environment, v1::Node& node);

// NVIDIA's GPUs in PCI order, whether or not a driver is loaded, classified from their PCI ids.
std::vector<v1::Device> NvidiaGpusOnPci(const fs::path& root);

// The GPU of a Jetson board, from its device tree. `memory_bytes` is the system's memory.
std::optional<v1::Device> JetsonGpu(const fs::path& root);

}  // namespace muster

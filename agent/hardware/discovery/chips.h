// What a GPU's ids tell about its architecture, for when its driver does not say.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace muster {

inline constexpr uint32_t kNvidiaPciVendor = 0x10DE;
inline constexpr uint32_t kAmdPciVendor = 0x1002;
inline constexpr uint32_t kIntelPciVendor = 0x8086;

struct Chip {
  std::string_view name;    // Such as "GA100" or "Instinct MI210".
  std::string_view arch;    // A compute capability or a gfx target; empty for Intel.
  bool integrated = false;  // It uses the system's memory.
  int tiles = 1;            // How many devices Intel's runtime makes of it.
};

// By 16-bit PCI device id. NVIDIA's start with Kepler, AMD's with Hawaii, and Intel's with Xe-LP.
std::optional<Chip> NvidiaChip(uint32_t pci_id);
std::optional<Chip> AmdChip(uint32_t pci_id);
std::optional<Chip> IntelChip(uint32_t pci_id);

// A Jetson's GPU, from a device tree's `compatible` entry such as "nvidia,tegra234".
std::optional<Chip> TegraChip(std::string_view compatible);

// The compute capabilities of one of NVIDIA's architectures, leaving out the Jetson ones.
struct CapabilityRange {
  std::string_view lowest;
  std::string_view highest;
};

// `name` is as nvidia-smi prints it, such as "Ada Lovelace", in any letter case.
std::optional<CapabilityRange> NvidiaArchitecture(std::string_view name);

}  // namespace muster

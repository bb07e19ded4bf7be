#include "agent/hardware/discovery/jetson.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/hardware/discovery/chips.h"
#include "agent/hardware/discovery/pci.h"

namespace muster::discovery {
namespace {

std::optional<v1::Device> Describe(std::string_view compatible, const std::string& board,
                                   const Tree& tree) {
  const std::optional<Chip> chip = TegraChip(compatible);
  if (!chip) return std::nullopt;
  v1::Device device =
      DescribeGpu({.arch = std::string(chip->arch),
                   .model = board.empty() ? absl::StrCat("NVIDIA ", chip->name) : board});
  device.set_id("nvidia-jetson");
  device.set_memory_bytes(SystemMemoryBytes(tree));
  return device;
}

}  // namespace

std::optional<v1::Device> ReadJetsonGpu(const Tree& tree, const fs::path& root) {
  for (const char* name : {"sys/firmware/devicetree/base", "proc/device-tree"}) {
    const fs::path folder = root / name;
    const std::string entries = tree.Read(folder / "compatible", 64 * kKiB).value_or("");
    for (const std::string_view entry : absl::StrSplit(entries, '\0')) {
      if (auto gpu = Describe(entry, tree.Text(folder / "model"), tree)) return gpu;
    }
  }
  // Docker hides the device tree, but not the chip's id, which is 0x23 for the tegra234.
  if (tree.Text(root / "sys/devices/soc0/family") != "Tegra") return std::nullopt;
  constexpr std::pair<int64_t, std::string_view> kChipIds[] = {{0x21, "nvidia,tegra210"},
                                                               {0x18, "nvidia,tegra186"},
                                                               {0x19, "nvidia,tegra194"},
                                                               {0x23, "nvidia,tegra234"}};
  for (const auto& [id, compatible] : kChipIds) {
    if (tree.Number(root / "sys/devices/soc0/soc_id") == id) return Describe(compatible, "", tree);
  }
  return std::nullopt;
}

}  // namespace muster::discovery

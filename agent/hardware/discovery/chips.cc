#include "agent/hardware/discovery/chips.h"

#include <span>

#include "absl/strings/match.h"

namespace muster {
namespace {

struct Row {
  uint32_t first;
  uint32_t last;
  Chip chip;
};

constexpr bool kIntegrated = true;

// clang-format off
// NVIDIA gives each chip a block of ids, so these also cover boards that come out later.
constexpr Row kNvidia[] = {
    // Kepler
    {0x0FC0, 0x0FFF, {"GK107", "3.0"}}, {0x102D, 0x102D, {"GK210", "3.7"}},
    {0x1000, 0x103F, {"GK110", "3.5"}}, {0x1180, 0x11BF, {"GK104", "3.0"}},
    {0x11C0, 0x11FF, {"GK106", "3.0"}}, {0x1280, 0x12BF, {"GK208", "3.5"}},
    // Maxwell
    {0x1340, 0x137F, {"GM108", "5.0"}}, {0x1380, 0x13BF, {"GM107", "5.0"}},
    {0x13C0, 0x13FF, {"GM204", "5.2"}}, {0x1400, 0x143F, {"GM206", "5.2"}},
    {0x1600, 0x167F, {"GM204", "5.2"}}, {0x1740, 0x177F, {"GM108", "5.0"}},
    {0x1780, 0x17BF, {"GM107", "5.0"}}, {0x17C0, 0x17FF, {"GM200", "5.2"}},
    // Pascal
    {0x15C0, 0x15FF, {"GP100", "6.0"}}, {0x1700, 0x173F, {"GP100", "6.0"}},
    {0x1B00, 0x1B7F, {"GP102", "6.1"}}, {0x1B80, 0x1BFF, {"GP104", "6.1"}},
    {0x1C00, 0x1C7F, {"GP106", "6.1"}}, {0x1C80, 0x1CFF, {"GP107", "6.1"}},
    {0x1D00, 0x1D7F, {"GP108", "6.1"}},
    // Volta and Turing
    {0x1D80, 0x1DFF, {"GV100", "7.0"}}, {0x1E00, 0x1E7F, {"TU102", "7.5"}},
    {0x1E80, 0x1EFF, {"TU104", "7.5"}}, {0x1F00, 0x1F7F, {"TU106", "7.5"}},
    {0x1F80, 0x1FFF, {"TU117", "7.5"}}, {0x2180, 0x21FF, {"TU116", "7.5"}},
    // Ampere
    {0x2080, 0x20FF, {"GA100", "8.0"}}, {0x2200, 0x227F, {"GA102", "8.6"}},
    {0x2400, 0x247F, {"GA103", "8.6"}}, {0x2480, 0x24FF, {"GA104", "8.6"}},
    {0x2500, 0x257F, {"GA106", "8.6"}}, {0x2580, 0x25FF, {"GA107", "8.6"}},
    // Ada and Hopper
    {0x2680, 0x26FF, {"AD102", "8.9"}}, {0x2700, 0x277F, {"AD103", "8.9"}},
    {0x2780, 0x27FF, {"AD104", "8.9"}}, {0x2800, 0x287F, {"AD106", "8.9"}},
    {0x2880, 0x28FF, {"AD107", "8.9"}}, {0x2300, 0x237F, {"GH100", "9.0"}},
    // Blackwell
    {0x2900, 0x297F, {"GB100", "10.0"}}, {0x2980, 0x29FF, {"GB102", "10.0"}},
    {0x3180, 0x31FF, {"GB110", "10.3"}}, {0x3200, 0x327F, {"GB112", "10.3"}},
    {0x2B80, 0x2BFF, {"GB202", "12.0"}}, {0x2C00, 0x2C7F, {"GB203", "12.0"}},
    {0x2F00, 0x2F7F, {"GB205", "12.0"}}, {0x2D00, 0x2D7F, {"GB206", "12.0"}},
    {0x2D80, 0x2DFF, {"GB207", "12.0"}},
    {0x2B00, 0x2B7F, {"Thor", "11.0", kIntegrated}}, {0x2E00, 0x2E7F, {"GB10", "12.1", kIntegrated}},
};

constexpr Row kAmd[] = {
    // Instinct
    {0x6860, 0x6860, {"Instinct MI25", "gfx900"}},
    {0x66A1, 0x66A1, {"Instinct MI50/MI60", "gfx906"}},
    {0x7388, 0x7390, {"Instinct MI100", "gfx908"}},
    {0x7408, 0x7408, {"Instinct MI250X", "gfx90a"}},
    {0x740C, 0x740C, {"Instinct MI250/MI250X", "gfx90a"}},
    {0x740F, 0x7410, {"Instinct MI210", "gfx90a"}},
    {0x74A0, 0x74A0, {"Instinct MI300A", "gfx942", kIntegrated}},
    {0x74A1, 0x74A1, {"Instinct MI300X", "gfx942"}},
    {0x74A2, 0x74A2, {"Instinct MI308X", "gfx942"}},
    {0x74A5, 0x74A5, {"Instinct MI325X", "gfx942"}},
    {0x74A0, 0x74BF, {"Instinct MI300 series", "gfx942"}},
    {0x75A0, 0x75A0, {"Instinct MI350X", "gfx950"}},
    {0x75A3, 0x75A3, {"Instinct MI355X", "gfx950"}},
    {0x75A0, 0x75BF, {"Instinct MI350 series", "gfx950"}},
    // Radeon
    {0x67A0, 0x67BF, {"Radeon (Hawaii)", "gfx701"}},  {0x6920, 0x693F, {"Radeon (Tonga)", "gfx802"}},
    {0x7300, 0x730F, {"Radeon (Fiji)", "gfx803"}},    {0x67C0, 0x67FF, {"Radeon (Polaris)", "gfx803"}},
    {0x6980, 0x699F, {"Radeon (Polaris)", "gfx803"}}, {0x6FDF, 0x6FDF, {"Radeon (Polaris)", "gfx803"}},
    {0x6860, 0x687F, {"Radeon (Vega 10)", "gfx900"}}, {0x69A0, 0x69AF, {"Radeon (Vega 12)", "gfx904"}},
    {0x66A0, 0x66AF, {"Radeon (Vega 20)", "gfx906"}},
    {0x7310, 0x731F, {"Radeon (Navi 10)", "gfx1010"}}, {0x7360, 0x7362, {"Radeon (Navi 12)", "gfx1011"}},
    {0x7340, 0x734F, {"Radeon (Navi 14)", "gfx1012"}}, {0x73A0, 0x73BF, {"Radeon (Navi 21)", "gfx1030"}},
    {0x73C0, 0x73DF, {"Radeon (Navi 22)", "gfx1031"}}, {0x73E0, 0x73FF, {"Radeon (Navi 23)", "gfx1032"}},
    {0x7420, 0x743F, {"Radeon (Navi 24)", "gfx1034"}}, {0x7440, 0x745F, {"Radeon (Navi 31)", "gfx1100"}},
    {0x7460, 0x747F, {"Radeon (Navi 32)", "gfx1101"}}, {0x7480, 0x749F, {"Radeon (Navi 33)", "gfx1102"}},
    {0x7590, 0x759F, {"Radeon (Navi 44)", "gfx1200"}}, {0x7550, 0x755F, {"Radeon (Navi 48)", "gfx1201"}},
    // In Ryzen processors
    {0x15D8, 0x15D8, {"Radeon (Picasso)", "gfx902", kIntegrated}},
    {0x15DD, 0x15DD, {"Radeon (Raven)", "gfx902", kIntegrated}},
    {0x15E7, 0x15E7, {"Radeon (Barcelo)", "gfx90c", kIntegrated}},
    {0x1636, 0x1638, {"Radeon (Renoir)", "gfx90c", kIntegrated}},
    {0x164C, 0x164C, {"Radeon (Lucienne)", "gfx90c", kIntegrated}},
    {0x163F, 0x163F, {"Radeon (Van Gogh)", "gfx1033", kIntegrated}},
    {0x1681, 0x1681, {"Radeon (Rembrandt)", "gfx1035", kIntegrated}},
    {0x164E, 0x164E, {"Radeon (Raphael)", "gfx1036", kIntegrated}},
    {0x13C0, 0x13C0, {"Radeon (Granite Ridge)", "gfx1036", kIntegrated}},
    {0x15BF, 0x15BF, {"Radeon (Phoenix)", "gfx1103", kIntegrated}},
    {0x15C8, 0x15C8, {"Radeon (Phoenix)", "gfx1103", kIntegrated}},
    {0x1900, 0x1901, {"Radeon (Hawk Point)", "gfx1103", kIntegrated}},
    {0x150E, 0x150E, {"Radeon (Strix Point)", "gfx1150", kIntegrated}},
    {0x1586, 0x1586, {"Radeon (Strix Halo)", "gfx1151", kIntegrated}},
    {0x1114, 0x1114, {"Radeon (Krackan)", "gfx1152", kIntegrated}},
};

constexpr Row kIntel[] = {
    {0x56A0, 0x56A0, {"Arc A770"}}, {0x56A1, 0x56A1, {"Arc A750"}}, {0x56A2, 0x56A2, {"Arc A580"}},
    {0x56A5, 0x56A5, {"Arc A380"}}, {0x56A6, 0x56A6, {"Arc A310"}},
    {0x56C1, 0x56C1, {"Data Center GPU Flex 140"}}, {0x56C0, 0x56C2, {"Data Center GPU Flex 170"}},
    {0x4F80, 0x4F88, {"Arc A series"}}, {0x5690, 0x56BF, {"Arc A series"}},
    {0xE20B, 0xE20B, {"Arc B580"}}, {0xE20C, 0xE20C, {"Arc B570"}},
    {0xE211, 0xE211, {"Arc Pro B60"}}, {0xE212, 0xE212, {"Arc Pro B50"}},
    {0xE202, 0xE223, {"Arc B series"}}, {0x4905, 0x4909, {"Iris Xe MAX"}},
    {0x0BD4, 0x0BD4, {.name = "Data Center GPU Max 1550VG", .tiles = 2}},
    {0x0BD5, 0x0BD6, {.name = "Data Center GPU Max 1550", .tiles = 2}},
    {0x0B69, 0x0B69, {.name = "Data Center GPU Max 1450", .tiles = 2}},
    {0x0BD7, 0x0BD8, {.name = "Data Center GPU Max 1350", .tiles = 2}},
    {0x0BD0, 0x0BD0, {.name = "Data Center GPU Max", .tiles = 2}},
    {0x0BD9, 0x0BDB, {"Data Center GPU Max 1100"}}, {0x0B6E, 0x0B6E, {"Data Center GPU Max 1100C"}},
    {0x9A40, 0x9AF8, {"Graphics (Tiger Lake)", "", kIntegrated}},
    {0x4C80, 0x4C9A, {"Graphics (Rocket Lake)", "", kIntegrated}},
    {0x4626, 0x46D4, {"Graphics (Alder Lake)", "", kIntegrated}},
    {0xA720, 0xA7AD, {"Graphics (Raptor Lake)", "", kIntegrated}},
    {0x7D41, 0x7D41, {"Graphics (Arrow Lake U)", "", kIntegrated}},
    {0x7D67, 0x7D67, {"Graphics (Arrow Lake S)", "", kIntegrated}},
    {0x7D51, 0x7D51, {"Graphics (Arrow Lake H)", "", kIntegrated}},
    {0x7DD1, 0x7DD1, {"Graphics (Arrow Lake H)", "", kIntegrated}},
    {0x7D40, 0x7DD5, {"Graphics (Meteor Lake)", "", kIntegrated}},
    {0x6420, 0x64B0, {"Graphics (Lunar Lake)", "", kIntegrated}},
    {0xB080, 0xB0B0, {"Graphics (Panther Lake)", "", kIntegrated}},
    {0xFD80, 0xFD81, {"Graphics (Wildcat Lake)", "", kIntegrated}},
};
// clang-format on

// The first row that fits, so a single model comes before the range around it.
std::optional<Chip> FindChip(std::span<const Row> rows, uint32_t pci_id) {
  for (const Row& row : rows) {
    if (row.first <= pci_id && pci_id <= row.last) return row.chip;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Chip> NvidiaChip(uint32_t pci_id) { return FindChip(kNvidia, pci_id); }
std::optional<Chip> AmdChip(uint32_t pci_id) { return FindChip(kAmd, pci_id); }
std::optional<Chip> IntelChip(uint32_t pci_id) { return FindChip(kIntel, pci_id); }

std::optional<Chip> TegraChip(std::string_view compatible) {
  constexpr std::pair<std::string_view, Chip> kTegras[] = {
      {"nvidia,tegra124", {"Tegra K1", "3.2", kIntegrated}},
      {"nvidia,tegra210", {"Tegra X1", "5.3", kIntegrated}},
      {"nvidia,tegra186", {"Tegra X2", "6.2", kIntegrated}},
      {"nvidia,tegra194", {"Xavier", "7.2", kIntegrated}},
      {"nvidia,tegra234", {"Orin", "8.7", kIntegrated}},
      {"nvidia,tegra264", {"Thor", "11.0", kIntegrated}},
  };
  for (const auto& [name, chip] : kTegras) {
    if (compatible.starts_with(name)) return chip;
  }
  return std::nullopt;
}

std::optional<CapabilityRange> NvidiaArchitecture(std::string_view name) {
  constexpr std::pair<std::string_view, CapabilityRange> kArchitectures[] = {
      {"Kepler", {"3.0", "3.7"}}, {"Maxwell", {"5.0", "5.2"}}, {"Pascal", {"6.0", "6.1"}},
      {"Volta", {"7.0", "7.0"}},  {"Turing", {"7.5", "7.5"}},  {"Ampere", {"8.0", "8.6"}},
      {"Ada", {"8.9", "8.9"}},    {"Hopper", {"9.0", "9.0"}},  {"Blackwell", {"10.0", "12.1"}},
  };
  for (const auto& [architecture, range] : kArchitectures) {
    if (absl::StartsWithIgnoreCase(name, architecture)) return range;
  }
  return std::nullopt;
}

}  // namespace muster

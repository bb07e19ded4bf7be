#include "agent/hardware/discovery/gpu.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "agent/hardware/discovery/chips.h"
#include "common/devices/device.h"
#include "common/text/printable.h"

namespace muster::discovery {
namespace {

std::optional<Chip> ChipOf(Vendor vendor, uint32_t pci_id) {
  if (vendor == Vendor::kNvidia) return NvidiaChip(pci_id);
  return vendor == Vendor::kAmd ? AmdChip(pci_id) : IntelChip(pci_id);
}

std::string ModelFromIds(const GpuFacts& gpu, const std::optional<Chip>& chip) {
  const std::string_view maker = gpu.vendor == Vendor::kNvidia ? "NVIDIA"
                                 : gpu.vendor == Vendor::kAmd  ? "AMD"
                                                               : "Intel";
  if (chip) return absl::StrCat(maker, " ", chip->name);
  if (gpu.pci_id == 0) return absl::StrCat(maker, " GPU");
  return absl::StrFormat("%s GPU %04x", maker, gpu.pci_id);
}

// Jetson boards and the GB10 have compute capabilities of their own.
bool IsIntegratedCapability(std::string_view arch) {
  constexpr std::string_view kIntegrated[] = {"3.2", "5.3", "6.2", "7.2", "8.7", "11.0", "12.1"};
  return std::ranges::count(kIntegrated, arch) > 0;
}

}  // namespace

v1::Device DescribeGpu(const GpuFacts& gpu) {
  const std::optional<Chip> chip = ChipOf(gpu.vendor, gpu.pci_id);
  DeviceFacts facts = {.vendor = gpu.vendor, .arch = Label(gpu.arch), .pci_id = gpu.pci_id};
  if (facts.arch.empty() && chip) facts.arch = chip->arch;
  const std::string model = Label(gpu.model);
  v1::Device device = ClassifyDevice(facts, model.empty() ? ModelFromIds(gpu, chip) : model);
  device.set_unified_memory((chip && chip->integrated) || IsIntegratedCapability(facts.arch));
  device.set_pci_address(PciAddress(gpu.pci_address));
  if (!device.pci_address().empty()) {
    device.set_id(absl::StrCat(device.vendor(), "-", device.pci_address()));
  }
  return device;
}

std::optional<Vendor> GpuVendor(uint32_t pci_vendor, uint32_t pci_id,
                                std::optional<uint32_t> pci_class) {
  constexpr uint32_t kVga = 0x0300, k3d = 0x0302, kDisplay = 0x0380, kAccelerator = 0x1200;
  // The ES1000 and the Rage XL only draw a server's console.
  const bool is_console = pci_id == 0x515E || pci_id == 0x4752;
  const bool is_graphics = pci_class == kVga || pci_class == k3d;
  Vendor vendor = Vendor::kNvidia;
  bool class_fits = is_graphics;
  if (pci_vendor == kAmdPciVendor && !is_console) {
    vendor = Vendor::kAmd;
    class_fits |= pci_class == kDisplay || pci_class == kAccelerator;
  } else if (pci_vendor == kIntelPciVendor) {
    vendor = Vendor::kIntel;
    class_fits |= pci_class == kDisplay;
  } else if (pci_vendor != kNvidiaPciVendor) {
    return std::nullopt;
  }
  if (pci_class) return class_fits ? std::optional(vendor) : std::nullopt;
  // Intel's graphics ids lie among those of its bridges, so a range proves little.
  if (vendor == Vendor::kIntel && !Judge({vendor, "", pci_id}, Precision::kBf16).native) {
    return std::nullopt;
  }
  return ChipOf(vendor, pci_id) ? std::optional(vendor) : std::nullopt;
}

std::string PciAddress(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, absl::ByAnyChar(":."));
  if (parts.size() < 3 || parts.size() > 4 || text[text.size() - 2] != '.') return "";
  uint32_t numbers[4] = {};
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!absl::SimpleHexAtoi(parts[i], &numbers[i + 4 - parts.size()])) return "";
  }
  const auto [domain, bus, slot, function] = numbers;
  if (!absl::StrContains(text, ':') || bus > 0xFF || slot > 0x1F || function > 7) return "";
  return absl::StrFormat("%04x:%02x:%02x.%x", domain, bus, slot, function);
}

std::optional<uint32_t> ParseHex(std::string_view text) {
  uint32_t number = 0;
  return absl::SimpleHexAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

std::string Label(std::string_view text) {
  constexpr size_t kLimit = 80;
  const std::string label = Printable(absl::StripAsciiWhitespace(text).substr(0, 2 * kLimit));
  return label.substr(0, ValidUtf8Prefix(std::string_view(label).substr(0, kLimit)));
}

v1::Device& AddDevice(v1::Device device, v1::Node& node) {
  const std::string id =
      device.id().empty() ? absl::StrCat(device.vendor(), "-", device.index()) : device.id();
  device.set_id(id);
  for (int copy = 2; std::ranges::count(node.devices(), device.id(), &v1::Device::id) > 0; ++copy) {
    device.set_id(absl::StrCat(id, "-", copy));
  }
  return *node.add_devices() = std::move(device);
}

v1::Device DescribeCapturedAmdGpu(std::string_view pci_id, const std::string& target,
                                  const std::string& model, const std::string& pci_address) {
  GpuFacts facts = {.vendor = Vendor::kAmd,
                    .pci_id = ParseHex(pci_id).value_or(0) & 0xFFFF,
                    .model = model.starts_with("0x") ? "" : model,
                    .pci_address = pci_address};
  // The id is the safer source: some versions print gfx90a as "gfx9010".
  if (!AmdChip(facts.pci_id)) facts.arch = absl::AsciiStrToLower(target);
  if (facts.arch == "gfx9010") facts.arch = "gfx90a";
  return DescribeGpu(facts);
}

void AddCapturedAmdDevice(v1::Device device, std::string_view fix, v1::Node& node) {
  device.set_index(node.devices_size());
  if (device.arch().empty()) {
    AddProblem(node,
               absl::StrCat(device.model(),
                            " is taken as fp32: the capture shows no gfx target, and no device id "
                            "that settles it"),
               fix);
  }
  AddDevice(std::move(device), node);
}

}  // namespace muster::discovery

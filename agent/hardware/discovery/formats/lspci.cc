// `lspci -nn` or `lspci -n`, with or without -D, -k and -v.
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/text.h"
#include "agent/hardware/discovery/intel.h"

namespace muster::discovery {
namespace {

struct Function {
  uint32_t pci_class = 0;
  uint32_t vendor = 0;
  uint32_t id = 0;
  std::string_view description;
};

// Reads "3D controller [0302]: NVIDIA Corporation GA100 [A100] [10de:20b2] (rev a1)" and
// "0302: 10de:20b2 (rev a1)".
std::optional<Function> ParseFunction(std::string_view text) {
  const size_t colon = text.find(": ");
  if (colon == text.npos || colon < 4) return std::nullopt;
  const bool has_names = text[colon - 1] == ']' && colon >= 6;
  const auto pci_class = ParseHex(has_names ? text.substr(colon - 5, 4) : text.substr(0, colon));
  const std::string_view rest = text.substr(colon + 2);
  for (size_t at = rest.find(':', 4); pci_class && at != rest.npos; at = rest.find(':', at + 1)) {
    if (rest.size() < at + (has_names ? 6 : 5)) break;
    const auto vendor = ParseHex(rest.substr(at - 4, 4));
    const auto id = ParseHex(rest.substr(at + 1, 4));
    if (vendor && id) return Function{*pci_class, *vendor, *id, rest.substr(0, at - 4)};
  }
  return std::nullopt;
}

// The last bracket of "NVIDIA Corporation GA100 [A100] [" names the product; "[AMD/ATI]" does not.
std::string Product(std::string_view description) {
  if (!description.ends_with("] [")) return "";
  description.remove_suffix(3);
  return std::string(description.substr(description.rfind('[') + 1));
}

}  // namespace

absl::StatusOr<v1::Node> ReadLspci(std::string_view text) {
  v1::Node node;
  bool is_lspci = false;
  for (const auto& [number, line, ended] : NonBlankLines(text)) {
    const size_t space = line.find(' ');
    const std::string address = PciAddress(line.substr(0, space));
    const std::optional<Function> function = ParseFunction(line.substr(space + 1));
    const bool is_hidden = function && IsBlankedOut(line.substr(0, space));
    if ((address.empty() && !is_hidden) || (!is_lspci && !absl::StrContains(line, ": "))) continue;
    is_lspci = true;
    if (!function) {
      return absl::InvalidArgumentError(
          absl::StrCat("line ", number,
                       " shows no PCI ids: the capture is cut off, or was made "
                       "without -nn; ",
                       kLspciCaptureFix));
    }
    const auto vendor = GpuVendor(function->vendor, function->id, function->pci_class);
    if (!vendor) continue;
    const GpuFacts facts = {.vendor = *vendor,
                            .pci_id = function->id,
                            .model = Product(function->description),
                            .pci_address = address};
    for (v1::Device& device : *vendor == Vendor::kIntel ? IntelTiles(facts, nullptr, "")
                                                        : std::vector{DescribeGpu(facts)}) {
      if (node.devices_size() == kMaxCapturedDevices) return TooManyDevices();
      device.set_index(std::ranges::count(node.devices(), device.vendor(), &v1::Device::vendor));
      AddDevice(std::move(device), node);
    }
  }
  if (!is_lspci) return OtherFormat();
  return node;
}

}  // namespace muster::discovery

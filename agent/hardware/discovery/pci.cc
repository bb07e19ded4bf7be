#include "agent/hardware/discovery/pci.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/text/printable.h"

namespace muster::discovery {
namespace {

// What follows `key` on the line of `text` that starts with it.
std::string ValueAfter(std::string_view key, std::string_view text) {
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (line.starts_with(key)) return Label(line.substr(key.size()));
  }
  return "";
}

}  // namespace

absl::StatusOr<std::optional<PciGpu>> ReadPciGpu(const Tree& tree, const fs::path& folder) {
  const std::optional<uint32_t> pci_vendor = ParseHex(tree.Text(folder / "vendor"));
  if (!pci_vendor) return std::nullopt;
  const std::string id_text = tree.Text(folder / "device");
  const std::optional<uint32_t> pci_id = ParseHex(id_text);
  // The last byte is the programming interface.
  std::optional<uint32_t> pci_class = ParseHex(tree.Text(folder / "class"));
  if (pci_class) *pci_class >>= 8;
  // Whatever a DRM card stands for is a display controller.
  if (!pci_class && folder.filename() == "device") pci_class = 0x0300;
  const std::optional<Vendor> vendor = GpuVendor(*pci_vendor, pci_id.value_or(0), pci_class);
  if (!vendor) return std::nullopt;
  if (!pci_id || absl::StripPrefix(id_text, "0x").size() != 4) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable((folder / "device").native()), " holds ", Quoted(id_text),
                     " in place of a PCI id such as 0x56a0; copy the tree again"));
  }
  std::string address = PciAddress(tree.Resolve(folder).filename().native());
  if (address.empty()) {
    address = PciAddress(ValueAfter("PCI_SLOT_NAME=", tree.Text(folder / "uevent")));
  }
  return PciGpu{{.vendor = *vendor, .pci_id = *pci_id, .pci_address = address}, folder};
}

void SortByAddress(std::vector<PciGpu>& gpus) {
  // A domain can have more than four digits.
  std::ranges::stable_sort(gpus, {}, [](const PciGpu& gpu) {
    return std::pair(gpu.facts.pci_address.size(), gpu.facts.pci_address);
  });
}

std::vector<PciGpu> ListPciGpus(const Tree& tree, Vendor vendor) {
  const fs::path bus = "sys/bus/pci/devices";
  std::vector<PciGpu> gpus;
  for (const Tree::Entry& entry : tree.List(bus)) {
    const std::optional<PciGpu> gpu = ReadPciGpu(tree, bus / entry.name).value_or(std::nullopt);
    if (gpu && gpu->facts.vendor == vendor) gpus.push_back(*gpu);
  }
  SortByAddress(gpus);
  return gpus;
}

// access(2) would miss what a container's device list forbids.
bool CanOpen(const fs::path& device_file) { return OpenFile(device_file, O_RDWR).ok(); }

int64_t SystemMemoryBytes(const Tree& tree) {
  const std::string total = ValueAfter("MemTotal:", tree.Text("proc/meminfo"));
  int64_t kib = 0;
  const bool parsed = absl::SimpleAtoi(absl::StripSuffix(total, "kB"), &kib);
  return parsed && kib > 0 && kib < INT64_MAX / kKiB ? kib * kKiB : 0;
}

}  // namespace muster::discovery

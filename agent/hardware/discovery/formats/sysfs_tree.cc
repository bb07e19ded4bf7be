// A copy of /sys, or of any part of it that holds GPUs, under any number of other folders.
#include <algorithm>
#include <deque>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/intel.h"
#include "agent/hardware/discovery/jetson.h"
#include "agent/hardware/discovery/kfd.h"
#include "common/status/macros.h"

namespace muster::discovery {
namespace {

using Kind = Tree::Entry::Kind;

struct Findings {
  std::vector<fs::path> kfd_nodes;
  std::vector<PciGpu> pci_gpus;
  std::optional<v1::Device> jetson;
  std::string driver_version;
  bool saw_pci_device = false;
  bool saw_dead_link = false;
};

// Most links in sysfs lead back up, to drivers and to buses. These lead on toward a GPU.
bool LeadsToGpu(const std::string& name) {
  return name == "kfd" || name == "topology" || name == "device" || name.starts_with("card") ||
         name.starts_with("renderD") || !PciAddress(name).empty();
}

class Search {
 public:
  explicit Search(const Tree& tree) : tree_(tree) {}

  absl::StatusOr<Findings> Run() {
    for (queue_ = {""}; !queue_.empty(); queue_.pop_front()) RETURN_IF_ERROR(Visit(queue_.front()));
    if (std::max(found_.kfd_nodes.size(), found_.pci_gpus.size()) > 2 * kMaxCapturedDevices) {
      return TooManyDevices();
    }
    SortByAddress(found_.pci_gpus);
    return std::move(found_);
  }

 private:
  absl::Status Visit(const fs::path& folder) {
    const fs::path place = tree_.Resolve(folder);
    found_.saw_dead_link |= place.empty();
    if (place.empty() || !visited_.insert(place).second) return absl::OkStatus();
    std::vector<Tree::Entry> entries = tree_.List(folder);
    entries_seen_ += std::ssize(entries);
    if (entries_seen_ > kMaxTreeEntries) {
      return absl::InvalidArgumentError(absl::StrCat("it holds more than the limit of ",
                                                     kMaxTreeEntries,
                                                     " entries; name a folder "
                                                     "nearer to the capture"));
    }
    std::ranges::sort(entries, {}, &Tree::Entry::name);
    const auto has = [&](const char* name) {
      return std::ranges::binary_search(entries, name, {}, &Tree::Entry::name);
    };
    if (has("properties") && (place.parent_path().filename() == "nodes" ||
                              absl::StrContains(tree_.Text(folder / "properties"), "simd_count"))) {
      AddKfdNode(folder);
      return absl::OkStatus();
    }
    if (has("vendor")) RETURN_IF_ERROR(AddPciDevice(folder));
    // In a copy of /, nothing outside sys/ is of interest.
    const bool is_root = has("sys");
    if ((is_root || has("proc")) && !found_.jetson) found_.jetson = ReadJetsonGpu(tree_, folder);
    const bool is_sys = has("module") && (has("class") || has("bus"));
    if (is_sys) found_.driver_version = DriverVersion(folder);
    for (const auto& [name, kind] : entries) {
      if (is_root && name != "sys") continue;
      if (is_sys && name != "class" && name != "bus" && name != "devices") continue;
      if (kind == Kind::kFolder || (kind == Kind::kLink && LeadsToGpu(name))) {
        queue_.push_back(folder / name);
      }
    }
    return absl::OkStatus();
  }

  // A copy that followed links holds the topology twice, under class/ and under devices/.
  void AddKfdNode(const fs::path& folder) {
    if (found_.kfd_nodes.empty() || found_.kfd_nodes[0].parent_path() == folder.parent_path()) {
      found_.kfd_nodes.push_back(folder);
    }
  }

  absl::Status AddPciDevice(const fs::path& folder) {
    found_.saw_pci_device |= tree_.Text(folder / "vendor").starts_with("0x");
    ASSIGN_OR_RETURN(const std::optional<PciGpu> gpu, ReadPciGpu(tree_, folder));
    if (!gpu) return absl::OkStatus();
    const std::string& address = gpu->facts.pci_address;
    // Without an address, a card's render node cannot be told from a second card.
    const bool is_repeat = address.empty()
                               ? folder.parent_path().filename().native().starts_with("renderD") &&
                                     !found_.pci_gpus.empty()
                               : !addresses_.insert(address).second;
    if (!is_repeat) found_.pci_gpus.push_back(*gpu);
    return absl::OkStatus();
  }

  std::string DriverVersion(const fs::path& sys) const {
    const std::string nvidia = tree_.Text(sys / "module/nvidia/version");
    return Label(nvidia.empty() ? tree_.Text(sys / "module/amdgpu/version") : nvidia);
  }

  const Tree& tree_;
  std::deque<fs::path> queue_;
  std::set<fs::path> visited_;
  std::set<std::string> addresses_;
  int64_t entries_seen_ = 0;
  Findings found_;
};

// Whether another view of the same card has been added: KFD's, or the PCI bus's with an address.
bool IsListed(const GpuFacts& card, const Findings& found, const KfdTopology& topology) {
  const bool in_kfd = std::ranges::any_of(topology.gpus, [&](const KfdGpu& gpu) {
    const bool can_compare = !card.pci_address.empty() && !gpu.device.pci_address().empty();
    return can_compare ? gpu.device.pci_address() == card.pci_address
                       : gpu.device.pci_id() == card.pci_id;
  });
  return in_kfd ||
         (card.pci_address.empty() && std::ranges::any_of(found.pci_gpus, [&](const PciGpu& other) {
            return !other.facts.pci_address.empty() && other.facts.pci_id == card.pci_id;
          }));
}

void AddPciGpu(const Tree& tree, const PciGpu& gpu, v1::Node& node) {
  for (v1::Device& device : gpu.facts.vendor == Vendor::kIntel
                                ? IntelTiles(gpu.facts, &tree, gpu.folder)
                                : std::vector{DescribeGpu(gpu.facts)}) {
    if (gpu.facts.vendor == Vendor::kAmd) ReadAmdgpuFiles(tree, gpu.folder, device);
    device.set_index(std::ranges::count(node.devices(), device.vendor(), &v1::Device::vendor));
    AddDevice(std::move(device), node);
  }
}

}  // namespace

absl::StatusOr<v1::Node> ReadSysfsTree(const Tree& tree) {
  ASSIGN_OR_RETURN(const Findings found, Search(tree).Run());
  if (found.kfd_nodes.empty() && !found.saw_pci_device && !found.jetson) {
    if (!found.saw_dead_link) return OtherFormat();
    return absl::InvalidArgumentError(
        "its links lead to folders that were not copied; copy the files behind them, as `tar -h` "
        "and `cp -L` do");
  }
  KfdTopology topology = ReadKfdTopology(tree, found.kfd_nodes, found.pci_gpus);
  RETURN_IF_ERROR(topology.malformed);
  v1::Node node;
  node.set_driver_version(found.driver_version);
  for (size_t i = 0; i < topology.gpus.size(); ++i) {
    topology.gpus[i].device.set_index(static_cast<int>(i));
  }
  AddKfdGpus(topology.gpus, node);
  if (topology.unreadable_nodes > 0) {
    AddProblem(node,
               absl::StrCat("the properties of ", topology.unreadable_nodes,
                            " of KFD's nodes are empty, so GPUs may be missing"),
               "copy the tree again, outside any container");
  }
  for (const PciGpu& gpu : found.pci_gpus) {
    if (!IsListed(gpu.facts, found, topology)) AddPciGpu(tree, gpu, node);
  }
  // Thor is on the PCI bus too.
  if (found.jetson &&
      std::ranges::count(node.devices(), found.jetson->arch(), &v1::Device::arch) == 0) {
    AddDevice(*found.jetson, node);
  }
  if (node.devices_size() > kMaxCapturedDevices) return TooManyDevices();
  return node;
}

}  // namespace muster::discovery

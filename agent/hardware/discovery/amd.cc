#include "agent/hardware/discovery/amd.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "agent/hardware/discovery/kfd.h"
#include "common/text/words.h"

namespace muster::discovery {
namespace {

constexpr std::string_view kAccessFix =
    "add this user to the `render` and `video` groups and log in again; give a container `--device "
    "/dev/kfd --device /dev/dri`";

// The place in `gpus` of what a mask's entry names: a place, or the start of one GPU's UUID.
std::optional<size_t> FindGpu(std::string_view entry, const std::vector<KfdGpu>& gpus) {
  if (size_t place = 0; absl::SimpleAtoi(entry, &place)) {
    return place < gpus.size() ? std::optional(place) : std::nullopt;
  }
  const auto is_named = [&](const KfdGpu& gpu) {
    return gpu.unique_id != 0 && entry.size() > 4 &&
           absl::StartsWithIgnoreCase(absl::StrFormat("GPU-%016x", gpu.unique_id), entry);
  };
  if (std::ranges::count_if(gpus, is_named) != 1) return std::nullopt;
  return std::ranges::find_if(gpus, is_named) - gpus.begin();
}

// In the mask's order, which the next mask counts in. A bad or repeated entry ends the list.
std::vector<KfdGpu> VisibleUnder(std::string_view mask, const std::vector<KfdGpu>& gpus) {
  std::vector<KfdGpu> visible;
  for (const std::string_view entry : absl::StrSplit(mask, ',')) {
    const std::optional<size_t> place = FindGpu(absl::StripAsciiWhitespace(entry), gpus);
    if (!place || std::ranges::count(visible, gpus[*place].node, &KfdGpu::node) > 0) break;
    visible.push_back(gpus[*place]);
  }
  return visible;
}

std::vector<KfdGpu> ApplyMasks(const Environment& environment, std::vector<KfdGpu> gpus) {
  const char* hip_mask =
      environment.contains("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
  for (const char* name : {"ROCR_VISIBLE_DEVICES", hip_mask}) {
    if (environment.contains(name)) gpus = VisibleUnder(environment.at(name), gpus);
  }
  std::ranges::sort(gpus, {}, &KfdGpu::node);
  return gpus;
}

std::vector<int> VersionNumbers(std::string_view version) {
  std::vector<int> numbers;
  for (const std::string_view part : absl::StrSplit(version, '.')) {
    if (int number = 0; absl::SimpleAtoi(part, &number)) numbers.push_back(number);
  }
  return numbers;
}

// The one that the environment names, else the default one, else the newest.
std::string RocmVersion(const Tree& tree, const Environment& environment) {
  const auto version_in = [&](const fs::path& folder) {
    const std::string text = tree.Text(folder / ".info/version");
    return text.substr(0, std::min<size_t>(text.find_first_not_of("0123456789."), 20));
  };
  std::vector<fs::path> preferred = {"opt/rocm", "opt/rocm/core"};
  if (const auto path = environment.find("ROCM_PATH"); path != environment.end()) {
    preferred.insert(preferred.begin(), fs::path(path->second).relative_path());
  }
  for (const fs::path& folder : preferred) {
    if (std::string version = version_in(folder); !version.empty()) return version;
  }
  std::string newest;
  for (const Tree::Entry& entry : tree.List("opt")) {
    if (!entry.name.starts_with("rocm-")) continue;
    const std::string version = version_in(fs::path("opt") / entry.name);
    if (VersionNumbers(version) > VersionNumbers(newest)) newest = version;
  }
  return newest;
}

void ReportCardsWithoutDriver(std::span<const PciGpu> on_pci, const KfdTopology& topology,
                              v1::Node& node) {
  for (const PciGpu& card : on_pci) {
    const auto is_card = [&](const KfdGpu& gpu) {
      return gpu.device.pci_address() == card.facts.pci_address;
    };
    if (std::ranges::any_of(topology.gpus, is_card)) continue;
    AddProblem(
        node,
        absl::StrCat(DescribeGpu(card.facts).model(), " at ", card.facts.pci_address,
                     " is not offered: AMD's compute driver, KFD, does not list it"),
        "install or load the amdgpu driver, and see why in `dmesg | grep -i -e kfd -e amdgpu`");
  }
}

}  // namespace

void DiscoverAmd(const fs::path& root, const Environment& environment, v1::Node& node) {
  const FolderTree tree(root);
  const fs::path nodes_folder = "sys/class/kfd/kfd/topology/nodes";
  std::vector<fs::path> nodes;
  for (const std::string& name : tree.Numbered(nodes_folder)) nodes.push_back(nodes_folder / name);
  const std::vector<PciGpu> on_pci = ListPciGpus(tree, Vendor::kAmd);
  const KfdTopology topology = ReadKfdTopology(tree, nodes, on_pci);
  node.set_rocm_version(RocmVersion(tree, environment));
  if (!topology.malformed.ok()) {
    // With one node unread, the others' indices could select the wrong card.
    AddProblem(node, absl::StrCat("no AMD GPU is offered: ", topology.malformed.message()),
               "reload or update the amdgpu driver");
    return;
  }
  if (topology.unreadable_nodes == 0) ReportCardsWithoutDriver(on_pci, topology, node);

  std::vector<KfdGpu> usable;
  int closed = topology.unreadable_nodes;
  const bool kfd_opens = !topology.gpus.empty() && CanOpen(root / "dev/kfd");
  for (KfdGpu gpu : topology.gpus) {
    if (!kfd_opens || !CanOpen(root / absl::StrCat("dev/dri/renderD", gpu.render_minor))) {
      ++closed;
      continue;
    }
    gpu.device.set_index(static_cast<int>(usable.size()));
    if (gpu.device.unified_memory() && gpu.device.memory_bytes() == 0) {
      gpu.device.set_memory_bytes(SystemMemoryBytes(tree));
    }
    if (environment.contains("HSA_OVERRIDE_GFX_VERSION")) {
      gpu.device.add_warnings(
          "looks like another target under HSA_OVERRIDE_GFX_VERSION; its precisions are those of "
          "the real one");
    }
    usable.push_back(std::move(gpu));
  }
  if (closed > 0) {
    AddProblem(node,
               absl::StrCat(Count(closed, "AMD GPU"), " left out: this process cannot open ",
                            kfd_opens ? "the render node in /dev/dri" : "/dev/kfd or /dev/dri"),
               kAccessFix);
  }
  const std::vector<KfdGpu> visible = ApplyMasks(environment, std::move(usable));
  AddKfdGpus(visible, node);
  if (!visible.empty() && node.driver_version().empty()) {
    node.set_driver_version(Label(tree.Text("sys/module/amdgpu/version")));
  }
}

}  // namespace muster::discovery

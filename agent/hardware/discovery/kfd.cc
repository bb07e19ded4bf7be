#include "agent/hardware/discovery/kfd.h"

#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::discovery {
namespace {

// A key that is absent reads as 0, as the kernel writes for what does not apply.
using Properties = std::map<std::string, uint64_t>;

absl::Status Garbled(const fs::path& file, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(
      Printable(file.native()), " is cut off or garbled: ", why, "; copy the tree again"));
}

absl::StatusOr<Properties> ReadProperties(const Tree& tree, const fs::path& folder) {
  Properties properties;
  const std::string text = tree.Text(folder / "properties");
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.size() != 2 || !absl::SimpleAtoi(words[1], &properties[std::string(words[0])])) {
      return Garbled(folder / "properties", Quoted(line) + " is not a name and a number");
    }
  }
  return properties;
}

absl::Status CheckComplete(const Properties& properties, const fs::path& folder) {
  // A full listing has both of these, near its start and at its end. A tree that was written by
  // hand needs neither.
  const bool stops_early =
      properties.contains("simd_id_base") && !properties.contains("max_engine_clk_ccompute");
  if (stops_early || !properties.contains("simd_count")) {
    return Garbled(folder / "properties", "its last lines are missing");
  }
  if (properties.at("simd_count") > 0 && !properties.contains("device_id") &&
      !properties.contains("gfx_target_version")) {
    return Garbled(folder / "properties", "it has neither gfx_target_version nor device_id");
  }
  return absl::OkStatus();
}

// 90010 is gfx90a.
std::string TargetName(uint64_t version) {
  if (version == 0) return "";
  return absl::StrFormat("gfx%d%x%x", version / 10000, version / 100 % 100, version % 100);
}

absl::StatusOr<int64_t> MemoryBytes(const Tree& tree, const fs::path& folder, uint64_t local) {
  constexpr uint64_t kPublicHeap = 1, kPrivateHeap = 2;
  uint64_t bytes = 0;
  for (const std::string& name : tree.Numbered(folder / "mem_banks")) {
    ASSIGN_OR_RETURN(Properties bank, ReadProperties(tree, folder / "mem_banks" / name));
    if (bank["heap_type"] == kPublicHeap || bank["heap_type"] == kPrivateHeap) {
      bytes += bank["size_in_bytes"];
    }
  }
  return static_cast<int64_t>(std::min<uint64_t>(bytes > 0 ? bytes : local, INT64_MAX));
}

absl::StatusOr<KfdGpu> ReadGpu(const Tree& tree, const fs::path& folder, Properties& properties) {
  const std::string target = TargetName(properties["gfx_target_version"]);
  // The cards that can be partitioned put the partition in place of the PCI function.
  const bool has_partitions = target.starts_with("gfx94") || target.starts_with("gfx95");
  const uint64_t location = properties["location_id"];
  const uint64_t partition = has_partitions ? location & 7 : 0;
  const std::string address =
      absl::StrFormat("%x:%x:%x.%x", properties["domain"], location >> 8 & 0xFF,
                      location >> 3 & 0x1F, (location & 7) - partition);
  KfdGpu gpu = {.render_minor = properties["drm_render_minor"],
                .unique_id = properties["unique_id"]};
  if (!absl::SimpleAtoi(folder.filename().native(), &gpu.node)) gpu.node = UINT64_MAX;
  v1::Device& device = gpu.device;
  device = DescribeGpu({.vendor = Vendor::kAmd,
                        .pci_id = static_cast<uint32_t>(properties["device_id"] & 0xFFFF),
                        .arch = target,
                        .pci_address = location != 0 ? address : ""});
  if (gpu.unique_id != 0) device.set_id(absl::StrFormat("amd-%016x", gpu.unique_id));
  if (partition != 0) device.set_id(absl::StrCat(device.id(), "-p", partition));
  if (properties["cpu_cores_count"] > 0) device.set_unified_memory(true);
  ASSIGN_OR_RETURN(const int64_t bytes, MemoryBytes(tree, folder, properties["local_mem_size"]));
  device.set_memory_bytes(bytes);
  for (const std::string& name : tree.Numbered(folder / "io_links")) {
    constexpr uint64_t kXgmi = 11;
    ASSIGN_OR_RETURN(Properties link, ReadProperties(tree, folder / "io_links" / name));
    if (link["type"] == kXgmi) gpu.xgmi_nodes.push_back(link["node_to"]);
  }
  return gpu;
}

absl::Status ReadNode(const Tree& tree, const fs::path& folder, KfdTopology& topology) {
  ASSIGN_OR_RETURN(Properties properties, ReadProperties(tree, folder));
  if (properties.empty()) {
    ++topology.unreadable_nodes;
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckComplete(properties, folder));
  if (properties["simd_count"] == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(KfdGpu gpu, ReadGpu(tree, folder, properties));
  topology.gpus.push_back(std::move(gpu));
  return absl::OkStatus();
}

void ReadSensors(const Tree& tree, const fs::path& folder, v1::Device& device) {
  if (const auto busy = tree.Number(folder / "gpu_busy_percent")) {
    device.mutable_telemetry()->set_utilization_percent(static_cast<int>(*busy));
  }
  if (const auto used = tree.Number(folder / "mem_info_vram_used")) {
    device.mutable_telemetry()->set_memory_used_bytes(*used);
  }
  for (const std::string& name : tree.Numbered(folder / "hwmon", "hwmon")) {
    const fs::path sensors = folder / "hwmon" / name;
    // The MI300 has no edge sensor, which is the first.
    for (const char* file : {"temp2_input", "temp1_input"}) {
      if (const auto millidegrees = tree.Number(sensors / file)) {
        device.mutable_telemetry()->set_temperature_celsius(static_cast<int>(*millidegrees / 1000));
      }
    }
    for (const char* file : {"power1_input", "power1_average"}) {
      if (const auto microwatts = tree.Number(sensors / file)) {
        device.mutable_telemetry()->set_power_watts(static_cast<double>(*microwatts) / 1e6);
      }
    }
  }
}

}  // namespace

void ReadAmdgpuFiles(const Tree& tree, const fs::path& folder, v1::Device& device) {
  if (const std::string name = Label(tree.Text(folder / "product_name")); !name.empty()) {
    device.set_model(name);
  }
  if (device.memory_bytes() == 0) {
    device.set_memory_bytes(tree.Number(folder / "mem_info_vram_total").value_or(0));
  }
  ReadSensors(tree, folder, device);
  const std::string errors = tree.Text(folder / "ras/umc_err_count");
  const std::string_view first_line = std::string_view(errors).substr(0, errors.find('\n'));
  if (int count = 0; first_line.starts_with("ue:") &&
                     absl::SimpleAtoi(first_line.substr(3), &count) && count > 0) {
    device.set_fault(EccFault(count));
  }
}

KfdTopology ReadKfdTopology(const Tree& tree, std::span<const fs::path> nodes,
                            std::span<const PciGpu> on_pci) {
  KfdTopology topology;
  for (const fs::path& folder : nodes) topology.malformed.Update(ReadNode(tree, folder, topology));
  std::ranges::stable_sort(topology.gpus, {}, &KfdGpu::node);
  for (KfdGpu& gpu : topology.gpus) {
    v1::Device& device = gpu.device;
    const auto same_card = [&](const KfdGpu& other) {
      return other.device.pci_address() == device.pci_address();
    };
    const bool is_partition = std::ranges::any_of(topology.gpus, [&](const KfdGpu& other) {
      return same_card(other) && absl::StrContains(other.device.id(), "-p");
    });
    const int64_t own_memory = device.memory_bytes();
    for (const PciGpu& card : on_pci) {
      if (!device.pci_address().empty() && card.facts.pci_address == device.pci_address()) {
        ReadAmdgpuFiles(tree, card.folder, device);
      }
    }
    if (!is_partition) continue;
    // The card's folder speaks for all of its partitions together.
    device.set_model(device.model() + " (partition)");
    device.set_memory_bytes(own_memory);
    if (device.has_telemetry()) device.mutable_telemetry()->clear_memory_used_bytes();
  }
  return topology;
}

void AddKfdGpus(std::span<const KfdGpu> gpus, v1::Node& node) {
  std::map<uint64_t, v1::Device*> by_node;
  for (const KfdGpu& gpu : gpus) by_node[gpu.node] = &AddDevice(gpu.device, node);
  for (const KfdGpu& gpu : gpus) {
    for (const uint64_t peer : gpu.xgmi_nodes) {
      if (peer == gpu.node || !by_node.contains(peer)) continue;
      (*by_node[gpu.node]->mutable_links())[by_node[peer]->id()] = "xgmi";
    }
  }
}

}  // namespace muster::discovery

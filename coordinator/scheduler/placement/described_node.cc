#include "coordinator/scheduler/placement/described_node.h"

#include "absl/strings/str_cat.h"
#include "common/devices/inventory.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxClasses = 64;

DeviceClass ClassOf(const Inventory::Gpu& device) {
  DeviceClass result = {.vendor = device.facts.vendor,
                        .model = device.model,
                        .arch = device.facts.arch,
                        .memory_bytes = device.memory_bytes,
                        .fp8 = HasNativeFp8(device.facts),
                        .speed = device.speed};
  for (const Precision native : NativePrecisions(device.facts))
    result.native[static_cast<int>(native)] = true;
  return result;
}

}  // namespace

Node ReadDescribedNode(const config::Field& entry, Fleet& fleet, HostResources unstated,
                       std::vector<config::Key> others) {
  // Its software is left out, since that is judged only on nodes that have joined.
  const Inventory inventory = ReadInventory(entry, std::move(others));
  const HostResources total = {inventory.cpus.value_or(unstated.cpus),
                               inventory.memory_bytes.value_or(unstated.memory_bytes),
                               inventory.disk_bytes.value_or(unstated.disk_bytes)};
  Node node = {.labels = inventory.labels, .total = total, .free = total};
  for (const Inventory::Gpu& gpu : inventory.gpus) {
    if (fleet.class_count() > kMaxClasses) {
      entry.Fail(absl::StrCat("is past the limit of ", kMaxClasses, " kinds of GPU"));
      break;
    }
    node.gpus.insert(node.gpus.end(), gpu.count, {.device_class = fleet.AddClass(ClassOf(gpu))});
  }
  node.cpu_class = fleet.AddClass(ClassOf({.facts = inventory.cpu, .model = "CPU"}));
  return node;
}

}  // namespace muster::scheduler

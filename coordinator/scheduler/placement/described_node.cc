#include "coordinator/scheduler/placement/described_node.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/precision/rules.h"
#include "common/text/printable.h"

namespace muster::scheduler {
namespace {

using config::Field;

constexpr int kMaxDevicesPerNode = 256;
constexpr int kMaxClasses = 64;

void SetPrecisions(const DeviceFacts& facts, DeviceClass& device_class) {
  for (const Precision native : NativePrecisions(facts)) {
    device_class.native[static_cast<int>(native)] = true;
  }
}

void AddDevices(const Field& entry, Node& node, Fleet& fleet) {
  DeviceFacts facts;
  DeviceClass gpu;
  int64_t count = 1;
  entry.ReadKeys({
      {"vendor",
       [&](const Field& f) {
         facts.vendor = ParseVendor(f.Choice({"nvidia", "amd", "intel"})).value_or(Vendor::kCpu);
       }},
      {"model", [&](const Field& f) { gpu.model = Printable(f.Text().substr(0, 80)); }},
      {"arch", [&](const Field& f) { facts.arch = absl::AsciiStrToLower(f.Text()); }},
      {"pci_id", [&](const Field& f) { facts.pci_id = f.Integer(0, 0xFFFF); }},
      {"memory", [&](const Field& f) { gpu.memory_bytes = f.Bytes(); }},
      {"count", [&](const Field& f) { count = f.Integer(1, kMaxDevicesPerNode); }},
      {"speed",
       [&](const Field& f) {
         gpu.speed = f.Number();
         if (!(gpu.speed >= 0.01 && gpu.speed <= 100)) f.Fail("must be from 0.01 to 100 V100s");
       }},
  });
  if (facts.vendor == Vendor::kCpu) return entry.Fail("needs a `vendor`: nvidia, amd or intel");
  if (facts.vendor == Vendor::kNvidia && !ParseComputeCapability(facts.arch)) {
    return entry.Fail("needs its compute capability as `arch`, such as `arch: \"8.0\"`");
  }
  if (facts.vendor == Vendor::kAmd && !facts.arch.starts_with("gfx")) {
    return entry.Fail("needs its target as `arch`, such as `arch: gfx90a`");
  }
  if (facts.vendor == Vendor::kIntel && facts.pci_id == 0) {
    return entry.Fail("needs its `pci_id`, such as `pci_id: 0x56a0`");
  }
  if (std::ssize(node.gpus) + count > kMaxDevicesPerNode) {
    return entry.Fail(
        absl::StrCat("takes the node past the limit of ", kMaxDevicesPerNode, " devices"));
  }
  if (fleet.class_count() > kMaxClasses) {
    return entry.Fail(absl::StrCat("is past the limit of ", kMaxClasses, " kinds of GPU"));
  }
  gpu.vendor = facts.vendor;
  gpu.arch = facts.arch;
  if (gpu.model.empty()) gpu.model = Printable(absl::StrCat(Name(gpu.vendor), " GPU ", gpu.arch));
  gpu.fp8 = HasNativeFp8(facts);
  SetPrecisions(facts, gpu);
  node.gpus.insert(node.gpus.end(), count, {.device_class = fleet.AddClass(gpu)});
}

}  // namespace

Node ReadDescribedNode(const Field& entry, Fleet& fleet, HostResources unstated,
                       std::vector<config::Key> others) {
  Node node = {.total = unstated};
  DeviceFacts cpu_facts;
  // Software is judged only on nodes that have joined.
  const auto unused = [](const Field&) {};
  others.insert(others.end(),
                {{"devices",
                  [&](const Field& f) {
                    for (const Field& device : f.Items()) AddDevices(device, node, fleet);
                  }},
                 {"cpus", [&](const Field& f) { node.total.cpus = f.Integer(1, 65536); }},
                 {"memory", [&](const Field& f) { node.total.memory_bytes = f.Bytes(); }},
                 {"disk", [&](const Field& f) { node.total.disk_bytes = f.Bytes(); }},
                 {"cpu_flags",
                  [&](const Field& f) {
                    for (const Field& flag : f.Items()) {
                      cpu_facts.cpu_flags.push_back(absl::AsciiStrToLower(flag.Text()));
                    }
                  }},
                 {"labels", [&](const Field& f) { node.labels = f.TextMap(); }},
                 {"driver", unused},
                 {"cuda", unused},
                 {"rocm", unused},
                 {"python", unused}});
  entry.ReadKeys(others);
  DeviceClass cpu = {.model = "CPU"};
  SetPrecisions(cpu_facts, cpu);
  node.cpu_class = fleet.AddClass(cpu);
  node.free = node.total;
  return node;
}

}  // namespace muster::scheduler

#include "simulator/fleet_file.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/precision/rules.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::simulator {
namespace {

using config::Field;

constexpr int kMaxDevicesPerNode = 256;
constexpr int kMaxNodes = 20'000;
constexpr int kMaxGpus = 200'000;
constexpr int kMaxClasses = 64;

void AddDevices(const Field& entry, scheduler::Node& node, scheduler::Fleet& fleet) {
  DeviceFacts facts;
  scheduler::DeviceClass gpu;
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
  for (const Precision native : NativePrecisions(facts))
    gpu.native[static_cast<int>(native)] = true;
  node.gpus.insert(node.gpus.end(), count, {.device_class = fleet.AddClass(gpu)});
}

void AddNodes(const Field& entry, scheduler::Fleet& fleet, int64_t& gpus) {
  scheduler::Node node = {.cpu_class = fleet.AddClass({.model = "CPU"}), .total = {.cpus = 1}};
  int64_t count = 1;
  // An inventory has these, but no job in a trace asks for them.
  const auto unused = [](const Field&) {};
  entry.ReadKeys({
      {"count", [&](const Field& f) { count = f.Integer(0, kMaxNodes); }},
      {"devices",
       [&](const Field& f) {
         for (const Field& device : f.Items()) AddDevices(device, node, fleet);
       }},
      {"cpus", [&](const Field& f) { node.total.cpus = f.Integer(1, 65536); }},
      {"memory", [&](const Field& f) { node.total.memory_bytes = f.Bytes(); }},
      {"disk", [&](const Field& f) { node.total.disk_bytes = f.Bytes(); }},
      {"cpu_flags", unused},
      {"driver", unused},
      {"cuda", unused},
      {"rocm", unused},
      {"python", unused},
  });
  gpus += count * std::ssize(node.gpus);
  if (std::ssize(fleet.nodes()) + count > kMaxNodes || gpus > kMaxGpus) {
    return entry.Fail(absl::StrCat("takes the fleet past the limit of ", kMaxNodes, " nodes or ",
                                   kMaxGpus, " GPUs"));
  }
  node.free = node.total;
  for (; count > 0; --count) {
    node.name = absl::StrCat("node-", fleet.nodes().size());
    fleet.Put(node);
  }
}

}  // namespace

absl::StatusOr<Cluster> ReadCluster(config::Document document) {
  Cluster cluster;
  int64_t gpus = 0;
  document.root().ReadKeys({
      {"nodes",
       [&](const Field& f) {
         for (const Field& entry : f.Items()) AddNodes(entry, cluster.fleet, gpus);
       }},
      {"scheduling", [&](const Field& f) { cluster.policy = scheduler::ReadPolicy(f); }},
  });
  if (gpus == 0) {
    document.FailAt("nodes",
                    "has no GPU; list inventories under it, each with `devices` and a `count`");
  }
  RETURN_IF_ERROR(document.status());
  return cluster;
}

}  // namespace muster::simulator

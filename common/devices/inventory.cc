#include "common/devices/inventory.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using config::Field;

constexpr int kMaxGpus = 256;
constexpr int kMaxCpus = 65536;
constexpr size_t kMaxLineBytes = 80;

std::string ReadLine(const Field& field) {
  std::string text = field.Text();
  if (text.size() > kMaxLineBytes || Printable(text) != text)
    field.Fail("must be one line of up to 80 bytes");
  return text;
}

Inventory::Gpu ReadGpu(const Field& entry) {
  Inventory::Gpu gpu;
  DeviceFacts& facts = gpu.facts;
  entry.ReadKeys({
      {"vendor",
       [&](const Field& f) {
         facts.vendor = ParseVendor(f.Choice({"nvidia", "amd", "intel"})).value_or(Vendor::kCpu);
       }},
      // No rule rests on the name, and `muster history` writes whatever a driver has reported.
      {"model", [&](const Field& f) { gpu.model = Printable(f.Text().substr(0, kMaxLineBytes)); }},
      {"arch", [&](const Field& f) { facts.arch = absl::AsciiStrToLower(ReadLine(f)); }},
      {"pci_id", [&](const Field& f) { facts.pci_id = f.Integer(0, 0xFFFF); }},
      {"memory", [&](const Field& f) { gpu.memory_bytes = f.Bytes(); }},
      {"count", [&](const Field& f) { gpu.count = f.Integer(1, kMaxGpus); }},
      {"speed",
       [&](const Field& f) {
         gpu.speed = f.Number();
         if (!(gpu.speed >= 0.01 && gpu.speed <= 100)) f.Fail("must be from 0.01 to 100 V100s");
       }},
  });
  if (facts.vendor == Vendor::kCpu) {
    entry.Fail("needs a `vendor`: nvidia, amd or intel");
  } else if (facts.vendor == Vendor::kNvidia && !ParseComputeCapability(facts.arch)) {
    entry.Fail("needs its compute capability as `arch`, such as `arch: \"8.0\"`");
  } else if (facts.vendor == Vendor::kAmd && !facts.arch.starts_with("gfx")) {
    entry.Fail("needs its target as `arch`, such as `arch: gfx90a`");
  } else if (facts.vendor == Vendor::kIntel && facts.pci_id == 0) {
    entry.Fail("needs its `pci_id`, such as `pci_id: 0x56a0`");
  }
  if (gpu.model.empty()) {
    gpu.model = absl::StrCat(Name(facts.vendor), " GPU", facts.arch.empty() ? "" : " ", facts.arch);
  }
  return gpu;
}

void ReadGpus(const Field& list, std::vector<Inventory::Gpu>& gpus) {
  int64_t total = 0;
  for (const Field& entry : list.Items()) {
    const Inventory::Gpu gpu = ReadGpu(entry);
    total += gpu.count;
    if (total > kMaxGpus) {
      return entry.Fail(absl::StrCat("takes the node past the limit of ", kMaxGpus, " devices"));
    }
    gpus.push_back(gpu);
  }
}

void ReadPython(const Field& block, Inventory::Python& python) {
  block.ReadKeys({
      {"version", [&](const Field& f) { python.version = ReadLine(f); }},
      {"packages", [&](const Field& f) { python.packages = f.TextMap(); }},
      {"torch_backend",
       [&](const Field& f) { python.torch_backend = f.Choice({"cuda", "rocm", "xpu", "cpu"}); }},
      {"torch_runtime", [&](const Field& f) { python.torch_runtime = ReadLine(f); }},
      {"torch_archs",
       [&](const Field& f) {
         for (const Field& arch : f.Items()) python.torch_archs.push_back(ReadLine(arch));
       }},
  });
}

}  // namespace

Inventory ReadInventory(const Field& field, std::vector<config::Key> others) {
  Inventory node;
  const auto read_cpu_flags = [&](const Field& f) {
    for (const Field& flag : f.Items())
      node.cpu.cpu_flags.push_back(absl::AsciiStrToLower(flag.Text()));
  };
  others.insert(others.end(),
                {{"devices", [&](const Field& f) { ReadGpus(f, node.gpus); }},
                 {"cpus", [&](const Field& f) { node.cpus = f.Integer(1, kMaxCpus); }},
                 {"cpu_flags", read_cpu_flags},
                 {"memory", [&](const Field& f) { node.memory_bytes = f.Bytes(); }},
                 {"disk", [&](const Field& f) { node.disk_bytes = f.Bytes(); }},
                 {"labels", [&](const Field& f) { node.labels = f.TextMap(); }},
                 {"driver", [&](const Field& f) { node.driver = ReadLine(f); }},
                 {"cuda", [&](const Field& f) { node.cuda = ReadLine(f); }},
                 {"rocm", [&](const Field& f) { node.rocm = ReadLine(f); }},
                 {"python", [&](const Field& f) { ReadPython(f, node.python.emplace()); }}});
  field.ReadKeys(others);
  return node;
}

}  // namespace muster

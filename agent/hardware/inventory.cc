#include "agent/hardware/inventory.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/survey_process.h"
#include "common/config/document.h"
#include "common/devices/device.h"
#include "common/requirements/requirement.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using config::Field;

constexpr int kMaxDevices = 256;
constexpr int kMaxCpus = 65536;
constexpr int kDefaultCpus = 8;
constexpr int64_t kDefaultMemoryBytes = 64 * kGiB;

std::string ReadLine(const Field& field) {
  std::string text = field.Text();
  if (text.size() > 80 || Printable(text) != text) field.Fail("must be one line of up to 80 bytes");
  return text;
}

void CheckFacts(const Field& entry, const DeviceFacts& facts) {
  if (facts.vendor == Vendor::kCpu) {
    entry.Fail("needs a `vendor`: nvidia, amd or intel");
  } else if (facts.vendor == Vendor::kNvidia && !ParseComputeCapability(facts.arch)) {
    entry.Fail("needs its compute capability as `arch`, such as `arch: \"8.0\"`");
  } else if (facts.vendor == Vendor::kAmd && !facts.arch.starts_with("gfx")) {
    entry.Fail("needs its target as `arch`, such as `arch: gfx90a`");
  } else if (facts.vendor == Vendor::kIntel && facts.pci_id == 0) {
    entry.Fail("needs its `pci_id`, such as `pci_id: 0x56a0`");
  }
}

void ReadDevices(const Field& entry, v1::Node& node) {
  DeviceFacts facts;
  std::string model;
  int64_t memory_bytes = 0;
  int64_t count = 1;
  entry.ReadKeys({
      {"vendor",
       [&](const Field& f) {
         facts.vendor = ParseVendor(f.Choice({"nvidia", "amd", "intel"})).value_or(Vendor::kCpu);
       }},
      {"model", [&](const Field& f) { model = ReadLine(f); }},
      {"arch", [&](const Field& f) { facts.arch = absl::AsciiStrToLower(ReadLine(f)); }},
      {"pci_id", [&](const Field& f) { facts.pci_id = f.Integer(0, 0xFFFF); }},
      {"memory", [&](const Field& f) { memory_bytes = f.Bytes(); }},
      {"count", [&](const Field& f) { count = f.Integer(1, kMaxDevices); }},
  });
  CheckFacts(entry, facts);
  if (node.devices_size() + count > kMaxDevices) {
    return entry.Fail(absl::StrCat("takes the node past the limit of ", kMaxDevices, " devices"));
  }
  v1::Device device =
      ClassifyDevice(facts, model.empty() ? absl::StrCat(Name(facts.vendor), " GPU") : model);
  device.set_memory_bytes(memory_bytes);
  for (; count > 0; --count) {
    device.set_index(std::ranges::count(node.devices(), device.vendor(), &v1::Device::vendor));
    *node.add_devices() = device;
  }
}

void ReadPython(const Field& block, v1::Python& python) {
  python.set_path("python");
  block.ReadKeys({
      {"version", [&](const Field& f) { python.set_version(ReadLine(f)); }},
      {"packages",
       [&](const Field& f) {
         for (const auto& [name, version] : f.TextMap()) {
           (*python.mutable_packages())[requirements::NormalizedName(name)] = version;
         }
       }},
      {"torch_backend",
       [&](const Field& f) { python.set_torch_backend(f.Choice({"cuda", "rocm", "xpu", "cpu"})); }},
      {"torch_runtime", [&](const Field& f) { python.set_torch_runtime(ReadLine(f)); }},
      {"torch_archs",
       [&](const Field& f) {
         for (const Field& arch : f.Items()) python.add_torch_archs(ReadLine(arch));
       }},
  });
}

absl::StatusOr<v1::Node> LoadInventory(const fs::path& path) {
  ASSIGN_OR_RETURN(config::Document document, config::Document::Load(path));
  v1::Node node;
  DeviceFacts cpu;
  document.root().ReadKeys({
      {"cpus", [&](const Field& f) { node.set_cpus(f.Integer(1, kMaxCpus)); }},
      {"cpu_flags",
       [&](const Field& f) {
         for (const Field& flag : f.Items()) {
           cpu.cpu_flags.push_back(absl::AsciiStrToLower(flag.Text()));
         }
       }},
      {"memory", [&](const Field& f) { node.set_memory_bytes(f.Bytes()); }},
      {"disk", [&](const Field& f) { node.set_disk_bytes(f.Bytes()); }},
      {"driver", [&](const Field& f) { node.set_driver_version(ReadLine(f)); }},
      {"cuda", [&](const Field& f) { node.set_cuda_version(ReadLine(f)); }},
      {"rocm", [&](const Field& f) { node.set_rocm_version(ReadLine(f)); }},
      {"python", [&](const Field& f) { ReadPython(f, *node.add_pythons()); }},
      {"devices",
       [&](const Field& f) {
         for (const Field& entry : f.Items()) ReadDevices(entry, node);
       }},
  });
  if (node.cpus() == 0 && node.devices().empty()) {
    document.FailAt("devices", "is missing; an inventory needs `devices`, `cpus` or both");
  }
  RETURN_IF_ERROR(document.status());
  if (node.devices().empty() || !cpu.cpu_flags.empty()) {
    *node.add_devices() = ClassifyDevice(cpu, "CPU");
  }
  return node;
}

}  // namespace

absl::StatusOr<v1::Node> LoadDescription(const fs::path& path) {
  std::error_code ignored;
  // A pipe can be read only once.
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    absl::StatusOr<v1::Node> capture = SurveyProcess::ReadCapture(path);
    return capture.ok() ? capture : absl::InvalidArgumentError(capture.status().message());
  }
  absl::StatusOr<v1::Node> inventory = LoadInventory(path);
  const std::string extension = absl::AsciiStrToLower(path.extension().native());
  if (inventory.ok() || extension == ".yaml" || extension == ".yml" || !fs::exists(path, ignored))
    return inventory;
  absl::StatusOr<v1::Node> capture = SurveyProcess::ReadCapture(path);
  if (!absl::IsNotFound(capture.status())) return capture;
  return absl::InvalidArgumentError(absl::StrCat(
      capture.status().message(), "\nNor is it an inventory: ", inventory.status().message()));
}

absl::StatusOr<v1::Node> LoadSimulatedNode(const fs::path& path, const std::string& id_prefix) {
  ASSIGN_OR_RETURN(v1::Node node, LoadDescription(path));
  node.set_simulated(true);
  if (node.cpus() == 0) node.set_cpus(kDefaultCpus);
  if (node.memory_bytes() == 0) node.set_memory_bytes(kDefaultMemoryBytes);
  std::map<std::string, std::string> new_ids;
  for (int i = 0; i < node.devices_size(); ++i) {
    v1::Device& device = *node.mutable_devices(i);
    std::string& id = new_ids[device.id()] =
        IsGpu(device) ? absl::StrCat(id_prefix, "-", i) : "cpu";
    device.set_id(id);
    device.clear_telemetry();
    device.clear_near_cpus();
  }
  for (v1::Device& device : *node.mutable_devices()) {
    for (const auto& [peer, kind] : std::exchange(*device.mutable_links(), {})) {
      if (new_ids.contains(peer)) (*device.mutable_links())[new_ids[peer]] = kind;
    }
  }
  return node;
}

}  // namespace muster

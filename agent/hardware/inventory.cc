#include "agent/hardware/inventory.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "agent/hardware/survey_process.h"
#include "common/devices/device.h"
#include "common/devices/inventory.h"
#include "common/requirements/requirement.h"
#include "common/status/macros.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr int kDefaultCpus = 8;
constexpr int64_t kDefaultMemoryBytes = 64 * kGiB;

void AddPython(const Inventory::Python& stated, v1::Python& python) {
  python.set_path("python");
  python.set_version(stated.version);
  for (const auto& [name, version] : stated.packages) {
    (*python.mutable_packages())[requirements::NormalizedName(name)] = version;
  }
  python.set_torch_backend(stated.torch_backend);
  python.set_torch_runtime(stated.torch_runtime);
  python.mutable_torch_archs()->Assign(stated.torch_archs.begin(), stated.torch_archs.end());
}

absl::StatusOr<v1::Node> LoadInventory(const fs::path& path) {
  ASSIGN_OR_RETURN(config::Document document, config::Document::Load(path));
  const Inventory inventory = ReadInventory(document.root());
  if (!inventory.cpus && inventory.gpus.empty()) {
    document.FailAt("devices", "is missing; an inventory needs `devices`, `cpus` or both");
  }
  RETURN_IF_ERROR(document.status());
  v1::Node node;
  node.set_cpus(inventory.cpus.value_or(0));
  node.set_memory_bytes(inventory.memory_bytes.value_or(0));
  node.set_disk_bytes(inventory.disk_bytes.value_or(0));
  node.mutable_labels()->insert(inventory.labels.begin(), inventory.labels.end());
  node.set_driver_version(inventory.driver);
  node.set_cuda_version(inventory.cuda);
  node.set_rocm_version(inventory.rocm);
  if (inventory.python) AddPython(*inventory.python, *node.add_pythons());
  for (const Inventory::Gpu& gpu : inventory.gpus) {
    v1::Device device = ClassifyDevice(gpu.facts, gpu.model);
    device.set_memory_bytes(gpu.memory_bytes);
    for (int i = 0; i < gpu.count; ++i) {
      device.set_index(std::ranges::count(node.devices(), device.vendor(), &v1::Device::vendor));
      *node.add_devices() = device;
    }
  }
  if (inventory.gpus.empty() || !inventory.cpu.cpu_flags.empty()) {
    *node.add_devices() = ClassifyDevice(inventory.cpu, "CPU");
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

#include "agent/hardware/survey.h"

#include "absl/strings/str_cat.h"
#include "agent/hardware/host.h"
#include "agent/hardware/inventory.h"
#include "agent/hardware/nvml.h"
#include "common/devices/device.h"
#include "common/files/digest.h"
#include "common/os/host_lock.h"
#include "common/precision/cpu.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// Where this share starts among `total` things. Rounding up gives the first shares the remainder.
int64_t Boundary(int64_t total, int index, int count) {
  return (total * index + count - 1) / count;
}

int64_t PartOf(int64_t total, MachineShare share) {
  return Boundary(total, share.index + 1, share.count) - Boundary(total, share.index, share.count);
}

void ClaimNvidiaCards(const SurveyOptions& options, Hardware& hardware) {
  NvidiaSurvey nvidia = SurveyNvidia();
  hardware.node.set_driver_version(nvidia.driver_version);
  hardware.node.set_cuda_version(nvidia.cuda_version);
  hardware.mask_by_uuid = nvidia.indices_are_unsure;
  hardware.warnings = std::move(nvidia.warnings);
  if (const char* mask = std::getenv("CUDA_VISIBLE_DEVICES")) {
    nvidia.gpus = VisibleUnder(mask, nvidia.gpus);
  }
  const int64_t total = std::ssize(nvidia.gpus);
  const int64_t first = Boundary(total, options.share.index, options.share.count);
  for (const v1::Device& gpu :
       std::span(nvidia.gpus).subspan(first, PartOf(total, options.share))) {
    if (std::optional<Fd> claim = TryHostLock("claim/" + options.cluster_id + "/" + gpu.id())) {
      hardware.claims.push_back(*std::move(claim));
      *hardware.node.add_devices() = gpu;
    } else {
      hardware.warnings.push_back(absl::StrCat(
          "NVIDIA GPU ", gpu.index(),
          " is left out: another agent on this machine offers it to "
          "this cluster; `--share 1/2` and `--share 2/2` divide the cards between two agents"));
    }
  }
}

}  // namespace

absl::StatusOr<Hardware> SurveyHardware(const SurveyOptions& options) {
  Hardware hardware;
  v1::Node& node = hardware.node;
  if (options.inventory.empty()) {
    ClaimNvidiaCards(options, hardware);
    const CpuDescription cpu = DescribeHostCpu();
    *node.add_devices() = ClassifyDevice(cpu.facts, Printable(cpu.model));
    node.set_cpus(static_cast<int>(std::max<int64_t>(PartOf(UsableCpus(), options.share), 1)));
    node.set_memory_bytes(UsableMemoryBytes() / options.share.count);
  } else {
    ASSIGN_OR_RETURN(node, LoadInventory(options.inventory));
  }
  if (node.disk_bytes() == 0) {
    node.set_disk_bytes(FreeDiskBytes(options.state_folder) / options.share.count);
  }
  // Device locks are host-wide, so two simulated nodes must not have the same ids.
  const std::string prefix = "sim-" + DigestOf(options.state_folder.native()).substr(0, 12);
  for (v1::Device& device : *node.mutable_devices()) {
    if (!device.id().empty()) continue;
    device.set_id(IsGpu(device) ? absl::StrCat(prefix, "-", device.vendor(), "-", device.index())
                                : "cpu");
  }
  return hardware;
}

std::string DeviceLockName(const std::string& device_id) { return "device/" + device_id; }

}  // namespace muster

#include "agent/hardware/survey/nvidia_card.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "agent/hardware/host.h"
#include "common/devices/device.h"
#include "common/devices/problems.h"

namespace muster {
namespace {

using nvml::Handle;
using nvml::Library;

std::string FaultOfCode(const Library& library, int code) {
  if (code == nvml::kGpuIsLost) return "has fallen off the bus; reboot the machine";
  return absl::StrCat("does not work: ", library.Describe(code), "; reset it, or reboot");
}

bool MeansBadCard(int code) {
  return code == nvml::kGpuIsLost || code == nvml::kResetRequired ||
         code == nvml::kInsufficientPower || code == nvml::kIrqIssue;
}

// Returns the driver's code.
int ReadMemory(const Library& library, Handle handle, v1::Device& device) {
  nvml::Memory memory = {};
  const int code = library.Call("nvmlDeviceGetMemoryInfo", handle, &memory);
  if (code != nvml::kSuccess) return code;
  // The first version counts what the driver reserves as used.
  const auto newer = library.Get<nvml::MemoryV2>("nvmlDeviceGetMemoryInfo_v2", handle);
  device.set_memory_bytes(static_cast<int64_t>(memory.total));
  device.mutable_telemetry()->set_memory_used_bytes(
      static_cast<int64_t>(newer ? newer->used : memory.used));
  return code;
}

void ReadTelemetry(const Library& library, Handle handle, v1::Telemetry& telemetry) {
  if (const auto rates = library.Get<nvml::Utilization>("nvmlDeviceGetUtilizationRates", handle)) {
    telemetry.set_utilization_percent(static_cast<int>(rates->gpu));
  }
  if (const auto celsius = library.Get<unsigned>("nvmlDeviceGetTemperature", handle, /*chip*/ 0)) {
    telemetry.set_temperature_celsius(static_cast<int>(*celsius));
  }
  if (const auto milliwatts = library.Get<unsigned>("nvmlDeviceGetPowerUsage", handle)) {
    telemetry.set_power_watts(*milliwatts / 1000.0);
  }
}

void ReadHealth(const Library& library, Handle handle, v1::Device& device) {
  constexpr int kUncorrected = 1;
  constexpr int kSinceDriverLoad = 0;
  constexpr int kComputeProhibited = 2;
  const auto errors = library.Get<unsigned long long>("nvmlDeviceGetTotalEccErrors", handle,
                                                      kUncorrected, kSinceDriverLoad);
  if (errors.value_or(0) > 0) device.set_fault(EccFault(static_cast<int64_t>(*errors)));
  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned is_pending = 0;
  unsigned has_failed = 0;
  library.Call("nvmlDeviceGetRemappedRows", handle, &corrected, &uncorrected, &is_pending,
               &has_failed);
  if (has_failed != 0) device.set_fault("has run out of spare memory rows; replace it");
  if (is_pending != 0) device.add_warnings("will replace a bad memory row at its next reset");
  if (library.Get<int>("nvmlDeviceGetComputeMode", handle) == kComputeProhibited) {
    device.set_unavailable_reason("is set to refuse compute work; run `nvidia-smi -c DEFAULT`");
  }
}

void ReadSlices(const Library& library, NvidiaCard& card) {
  const unsigned slots =
      library.Get<unsigned>("nvmlDeviceGetMaxMigDeviceCount", card.handle).value_or(0);
  for (unsigned slot = 0; slot < slots; ++slot) {
    const auto handle =
        library.Get<Handle>("nvmlDeviceGetMigDeviceHandleByIndex", card.handle, slot);
    if (!handle) continue;  // An empty slot.
    v1::Device slice = card.device;
    slice.set_parent_id(card.device.id());
    slice.set_id(library.Text("nvmlDeviceGetUUID", *handle));
    const std::string name = library.Text("nvmlDeviceGetName", *handle);
    slice.set_model(name.find("MIG") != std::string::npos ? name : card.device.model() + " MIG");
    slice.clear_memory_bytes();
    slice.clear_unified_memory();
    slice.mutable_telemetry()->clear_memory_used_bytes();
    ReadMemory(library, *handle, slice);
    if (!slice.id().empty()) card.slices.push_back(std::move(slice));
  }
}

std::string PciAddress(const nvml::PciInfo& pci) {
  return absl::StrFormat("%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
}

struct NvLinks {
  bool reach_a_switch = false;
  std::set<std::string> peers;  // By PCI address.
};

NvLinks ReadNvLinks(const Library& library, Handle handle) {
  constexpr unsigned kMaxLinks = 36;
  constexpr int kSwitch = 2;
  NvLinks links;
  for (unsigned link = 0; link < kMaxLinks; ++link) {
    if (library.Get<int>("nvmlDeviceGetNvLinkState", handle, link) != 1) continue;
    links.reach_a_switch |=
        library.Get<int>("nvmlDeviceGetNvLinkRemoteDeviceType", handle, link) == kSwitch;
    if (const auto peer =
            library.Get<nvml::PciInfo>("nvmlDeviceGetNvLinkRemotePciInfo_v2", handle, link)) {
      links.peers.insert(PciAddress(*peer));
    }
  }
  return links;
}

}  // namespace

NvidiaCard ReadNvidiaCard(const Library& library, unsigned number) {
  NvidiaCard card;
  if (const int code = library.Call("nvmlDeviceGetHandleByIndex_v2", number, &card.handle)) {
    card.handle = nullptr;
    card.is_off_limits = code == nvml::kNoPermission;
    card.device.set_fault(FaultOfCode(library, code));
    return card;
  }
  const auto pci = library.Get<nvml::PciInfo>("nvmlDeviceGetPciInfo_v3", card.handle);
  DeviceFacts facts = {.vendor = Vendor::kNvidia, .pci_id = pci ? pci->device_and_vendor >> 16 : 0};
  if (ComputeCapability cc; library.Call("nvmlDeviceGetCudaComputeCapability", card.handle,
                                         &cc.major_version, &cc.minor_version) == nvml::kSuccess) {
    facts.arch = absl::StrCat(cc.major_version, ".", cc.minor_version);
  }
  const std::string model = library.Text("nvmlDeviceGetName", card.handle);
  v1::Device& device = card.device = ClassifyDevice(facts, model.empty() ? "NVIDIA GPU" : model);
  device.set_id(library.Text("nvmlDeviceGetUUID", card.handle));
  if (pci) device.set_pci_address(PciAddress(*pci));
  const int code = ReadMemory(library, card.handle, device);
  if (MeansBadCard(code) || device.id().empty()) {
    device.clear_id();  // Whatever else it answered is not to be trusted.
    device.set_fault(MeansBadCard(code) ? FaultOfCode(library, code)
                                        : "does not tell its UUID; reset it, or reboot");
    return card;
  }
  if (code == nvml::kNotSupported) {
    device.set_unified_memory(true);
    device.set_memory_bytes(UsableMemoryBytes());
  }
  ReadTelemetry(library, card.handle, *device.mutable_telemetry());
  ReadHealth(library, card.handle, device);
  unsigned mode = 0;
  unsigned pending_mode = 0;
  library.Call("nvmlDeviceGetMigMode", card.handle, &mode, &pending_mode);
  card.is_in_mig_mode = mode != 0;
  if (card.is_in_mig_mode) ReadSlices(library, card);
  return card;
}

std::string ReadNvidiaLink(const Library& library, const NvidiaCard& from, const NvidiaCard& to) {
  const NvLinks links = ReadNvLinks(library, from.handle);
  if (links.peers.contains(to.device.pci_address()) ||
      (links.reach_a_switch && ReadNvLinks(library, to.handle).reach_a_switch)) {
    return "nvlink";
  }
  // The driver's levels are 0 to 50, in tens.
  constexpr const char* kLevels[] = {"board", "switch", "switch", "bridge", "numa", "system"};
  const auto level =
      library.Get<unsigned>("nvmlDeviceGetTopologyCommonAncestor", from.handle, to.handle);
  return level && *level / 10 < std::size(kLevels) ? kLevels[*level / 10] : "";
}

}  // namespace muster

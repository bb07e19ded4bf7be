#include "agent/hardware/nvml.h"

#include <dlfcn.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/devices/device.h"
#include "common/os/files.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// The few parts of NVML's ABI that are needed, so that building takes no CUDA toolkit. The tests'
// fake library is compiled against NVIDIA's own header.
using Handle = void*;
constexpr int kSuccess = 0;
constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;
constexpr int kFunctionNotFound = 13;
constexpr unsigned kTextBytes = 96;

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_and_vendor, subsystem;
  char bus_id[32];
};
static_assert(sizeof(PciInfo) == 68);

struct Memory {
  unsigned long long total, free, used;
};

class Library {
 public:
  explicit Library(void* handle) : handle_(handle) {}

  // An older driver may lack any function.
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(handle_, name));
    return function != nullptr ? function(arguments...) : kFunctionNotFound;
  }

  // Empty if the call fails.
  template <typename... Arguments>
  std::string Text(const char* name, Arguments... arguments) const {
    char text[kTextBytes + 1] = {};
    return Call(name, arguments..., &text[0], kTextBytes) == kSuccess ? Printable(text) : "";
  }

  std::string Describe(int code) const {
    const auto describe =
        reinterpret_cast<const char* (*)(int)>(::dlsym(handle_, "nvmlErrorString"));
    return absl::StrCat(describe != nullptr ? describe(code) : "failed", " (NVML error ", code,
                        ")");
  }

 private:
  void* handle_;
};

bool PciShowsNvidiaGpu() {
  std::error_code error;
  for (fs::directory_iterator it("/sys/bus/pci/devices", error), end; it != end;
       it.increment(error)) {
    const auto read = [&](const char* name) {
      return ReadFile(it->path() / name, 64).value_or("");
    };
    if (read("vendor").starts_with("0x10de") && read("class").starts_with("0x03")) return true;
  }
  return false;
}

struct Card {
  std::tuple<unsigned, unsigned, unsigned> pci_address;
  v1::Device device;
};

void AddCard(const Library& nvml, unsigned number, std::vector<Card>& cards, NvidiaSurvey& survey) {
  const auto leave_out = [&](std::string_view why) {
    survey.warnings.push_back(absl::StrCat("NVIDIA GPU ", number, " is left out: ", why));
  };
  Handle handle = nullptr;
  if (const int code = nvml.Call("nvmlDeviceGetHandleByIndex_v2", number, &handle)) {
    survey.indices_are_unsure |= code != kNoPermission;  // CUDA cannot see such a card either.
    return leave_out(nvml.Describe(code));
  }
  const std::string uuid = nvml.Text("nvmlDeviceGetUUID", handle);
  unsigned mig = 0;
  unsigned pending_mig = 0;
  nvml.Call("nvmlDeviceGetMigMode", handle, &mig, &pending_mig);
  if (uuid.empty() || mig != 0) {
    survey.indices_are_unsure = true;
    return leave_out(mig != 0 ? "it is in MIG mode, which this version of Muster cannot schedule"
                              : "it does not tell its UUID");
  }
  PciInfo pci = {};
  survey.indices_are_unsure |= nvml.Call("nvmlDeviceGetPciInfo_v3", handle, &pci) != kSuccess;
  DeviceFacts facts = {.vendor = Vendor::kNvidia, .pci_id = pci.device_and_vendor >> 16};
  if (ComputeCapability cc; nvml.Call("nvmlDeviceGetCudaComputeCapability", handle,
                                      &cc.major_version, &cc.minor_version) == kSuccess) {
    facts.arch = absl::StrCat(cc.major_version, ".", cc.minor_version);
  }
  const std::string model = nvml.Text("nvmlDeviceGetName", handle);
  v1::Device device = ClassifyDevice(facts, model.empty() ? "NVIDIA GPU" : model);
  device.set_id(uuid);
  if (Memory memory = {}; nvml.Call("nvmlDeviceGetMemoryInfo", handle, &memory) == kSuccess) {
    device.set_memory_bytes(static_cast<int64_t>(memory.total));
  }
  cards.push_back({{pci.domain, pci.bus, pci.device}, std::move(device)});
}

void ListCards(const Library& nvml, NvidiaSurvey& survey) {
  survey.driver_version = nvml.Text("nvmlSystemGetDriverVersion");
  if (int cuda = 0; nvml.Call("nvmlSystemGetCudaDriverVersion_v2", &cuda) == kSuccess) {
    survey.cuda_version = absl::StrCat(cuda / 1000, ".", cuda % 1000 / 10);
  }
  unsigned count = 0;
  if (const int code = nvml.Call("nvmlDeviceGetCount_v2", &count)) {
    survey.warnings.push_back("NVIDIA's GPUs cannot be listed: " + nvml.Describe(code));
  }
  std::vector<Card> cards;
  for (unsigned number = 0; number < count; ++number) AddCard(nvml, number, cards, survey);
  std::ranges::stable_sort(cards, {}, &Card::pci_address);
  for (Card& card : cards) {
    card.device.set_index(static_cast<int>(survey.gpus.size()));
    survey.gpus.push_back(std::move(card.device));
  }
}

}  // namespace

NvidiaSurvey SurveyNvidia() {
  NvidiaSurvey survey;
  // The name without a version can be the toolkit's stub.
  void* handle = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  const absl::Cleanup unload = [&] {
    if (handle != nullptr) ::dlclose(handle);
  };
  const Library nvml(handle);
  const int code = handle != nullptr ? nvml.Call("nvmlInit_v2") : kDriverNotLoaded;
  if (code == kSuccess) {
    ListCards(nvml, survey);
    nvml.Call("nvmlShutdown");
  } else if (code != kDriverNotLoaded) {
    survey.warnings.push_back(
        absl::StrCat("NVIDIA's driver is broken, so no GPU is offered: ", nvml.Describe(code),
                     "; after a driver upgrade, reboot"));
  } else if (PciShowsNvidiaGpu()) {
    survey.warnings.emplace_back(
        "this machine has an NVIDIA GPU, but no driver for it is in reach; install one, or pass "
        "the GPU into the container");
  }
  return survey;
}

std::vector<v1::Device> VisibleUnder(std::string_view mask, const std::vector<v1::Device>& gpus) {
  std::set<int> selected;
  for (const std::string_view entry : absl::StrSplit(mask, ',')) {
    const auto is_named = [&](const v1::Device& gpu) {
      int index = 0;
      return absl::SimpleAtoi(entry, &index) ? gpu.index() == index
                                             : !entry.empty() && gpu.id().starts_with(entry);
    };
    if (std::ranges::count_if(gpus, is_named) != 1) break;
    selected.insert(std::ranges::find_if(gpus, is_named)->index());
  }
  std::vector<v1::Device> visible = gpus;
  std::erase_if(visible, [&](const v1::Device& gpu) { return !selected.contains(gpu.index()); });
  return visible;
}

}  // namespace muster

// A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's own header. Each call reads the
// machine from the JSON file that FAKE_NVML names; tests/e2e/fake_nvidia.py writes it.
#include <nvml.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

namespace {

using Json = nlohmann::json;

Json Machine() { return Json::parse(std::ifstream(std::getenv("FAKE_NVML"))); }

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

// Handles are addresses in here: a card's own first, then its slices'.
constexpr int kHandlesPerCard = 8;
char handles[64 * kHandlesPerCard];
nvmlDevice_t HandleOf(size_t card, size_t slice = 0) {
  return reinterpret_cast<nvmlDevice_t>(&handles[card * kHandlesPerCard + slice]);
}
size_t NumberOf(nvmlDevice_t device) { return reinterpret_cast<char*>(device) - handles; }

size_t events_told = 0;
std::atomic<bool> is_registered[64];

// No handle stands for the machine.
Json Subject(nvmlDevice_t device) {
  if (device == nullptr) return Machine();
  const Json card = Machine()["cards"][NumberOf(device) / kHandlesPerCard];
  const size_t slice = NumberOf(device) % kHandlesPerCard;
  return slice == 0 ? card : card["mig"][slice - 1];
}

// "errors": {"UUID": 15} makes that function fail, and "hang" makes it wait; "*" is every one.
// A function whose `fact` the file does not give is not supported.
template <typename Answer>
nvmlReturn_t Call(nvmlDevice_t device, const std::string& function, const char* fact,
                  const Answer& answer) {
  for (;; Pause()) {
    const Json subject = Subject(device);
    const Json errors = subject.value("errors", Json::object());
    const Json error = errors.value(function, errors.value("*", Json(0)));
    if (error == "hang") continue;
    if (error != 0) return static_cast<nvmlReturn_t>(error.get<int>());
    if (!subject.contains(fact)) return NVML_ERROR_NOT_SUPPORTED;
    answer(subject[fact]);
    return NVML_SUCCESS;
  }
}

template <typename Number>
nvmlReturn_t Give(nvmlDevice_t device, const std::string& function, const char* fact,
                  Number* number) {
  return Call(device, function, fact, [&](const Json& value) { *number = value.get<Number>(); });
}

void DescribePci(const Json& card, nvmlPciInfo_t* pci) {
  *pci = {};
  pci->bus = card["bus"];
  pci->pciDeviceId = card["pci_id"].get<unsigned>() << 16 | 0x10de;
  std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
}

// "nvlinks" lists the far end of each link: a card's number, or "switch".
template <typename Answer>
nvmlReturn_t FarEnd(nvmlDevice_t device, unsigned link, const Answer& answer) {
  const Json links = Subject(device).value("nvlinks", Json::array());
  if (link >= links.size()) return NVML_ERROR_NOT_SUPPORTED;
  answer(links[link]);
  return NVML_SUCCESS;
}

void Copy(const Json& text, char* buffer, unsigned size) {
  std::snprintf(buffer, size, "%s", text.get<std::string>().c_str());
}

}  // namespace

// The header turns these names into their current versions.
nvmlReturn_t nvmlInit() {
  return Call(nullptr, "Init", "cards", [](const Json& /*cards*/) {});
}

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "Driver/library version mismatch"
                                                      : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return Call(nullptr, "DriverVersion", "driver",
              [&](const Json& text) { Copy(text, version, length); });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return Give(nullptr, "CudaDriverVersion", "cuda", version);
}

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) {
  return Call(nullptr, "Count", "cards", [&](const Json& cards) { *count = cards.size(); });
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return Call(HandleOf(index), "HandleByIndex", "uuid",
              [&](const Json& /*uuid*/) { *device = HandleOf(index); });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return Call(device, "UUID", "uuid", [&](const Json& text) { Copy(text, uuid, length); });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return Call(device, "Name", "name", [&](const Json& text) { Copy(text, name, length); });
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  return Call(device, "CudaComputeCapability", "capability", [&](const Json& capability) {
    *major = capability[0];
    *minor = capability[1];
  });
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return Call(device, "PciInfo", "bus",
              [&](const Json& /*bus*/) { DescribePci(Subject(device), pci); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return Call(device, "MemoryInfo_v2", "memory_mib", [&](const Json& total) {
    memory->total = total.get<unsigned long long>() << 20;
    memory->reserved = 300ULL << 20;
    memory->used = Subject(device).value("used_mib", 0ULL) << 20;
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return Call(device, "MemoryInfo", "memory_mib", [&](const Json& total) {
    memory->total = total.get<unsigned long long>() << 20;
    memory->used = (300 + Subject(device).value("used_mib", 0ULL)) << 20;
  });
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return Give(device, "UtilizationRates", "load", &rates->gpu);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned* celsius) {
  if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  return Give(device, "Temperature", "celsius", celsius);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  return Give(device, "PowerUsage", "milliwatts", power);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long* count) {
  const bool is_recent_and_bad =
      type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
  return Give(device, "TotalEccErrors", is_recent_and_bad ? "ecc_errors" : "harmless_ecc_errors",
              count);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* /*corrected*/,
                                       unsigned* /*uncorrected*/, unsigned* /*pending*/,
                                       unsigned* failed) {
  return Give(device, "RemappedRows", "remap_failed", failed);
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
  return Call(device, "ComputeMode", "prohibited",
              [&](const Json& /*yes*/) { *mode = NVML_COMPUTEMODE_PROHIBITED; });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  return Call(device, "MigMode", "mig",
              [&](const Json& /*slices*/) { *current = *pending = NVML_DEVICE_MIG_ENABLE; });
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return Call(device, "MaxMigDeviceCount", "mig",
              [&](const Json& /*slices*/) { *count = kHandlesPerCard - 1; });
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* slice) {
  if (Subject(device)["mig"][index].is_null()) return NVML_ERROR_NOT_FOUND;
  *slice = HandleOf(NumberOf(device) / kHandlesPerCard, index + 1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t one, nvmlDevice_t other,
                                                 nvmlGpuTopologyLevel_t* level) {
  const bool are_near = Subject(one).value("socket", 0) == Subject(other).value("socket", 0);
  *level = are_near ? NVML_TOPOLOGY_HOSTBRIDGE : NVML_TOPOLOGY_SYSTEM;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t* state) {
  return FarEnd(device, link, [&](const Json& /*end*/) { *state = NVML_FEATURE_ENABLED; });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* type) {
  return FarEnd(device, link, [&](const Json& end) {
    *type = end == "switch" ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t device, unsigned link,
                                              nvmlPciInfo_t* pci) {
  return FarEnd(device, link, [&](const Json& end) {
    DescribePci(end == "switch" ? Json{{"bus", 0xfe}, {"pci_id", 0x22a3}} : Subject(HandleOf(end)),
                pci);
  });
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  events_told = Machine().value("xids", Json::array()).size();  // Earlier ones are never told.
  *set = reinterpret_cast<nvmlEventSet_t>(&events_told);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t /*set*/) {
  is_registered[NumberOf(device) / kHandlesPerCard] = (types & nvmlEventTypeXidCriticalError) != 0;
  return NVML_SUCCESS;
}

// "xids" lists pairs of a card's number and a code.
nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t /*set*/, nvmlEventData_t* event,
                              unsigned /*timeout_ms*/) {
  const Json xids = Machine().value("xids", Json::array());
  if (events_told >= xids.size()) return NVML_ERROR_TIMEOUT;
  const Json& xid = xids[events_told++];
  *event = {HandleOf(xid[0]), nvmlEventTypeXidCriticalError, xid[1], ~0U, ~0U};
  return is_registered[xid[0].get<int>()] ? NVML_SUCCESS : NVML_ERROR_TIMEOUT;
}

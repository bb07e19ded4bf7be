// A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's own header. Each call reads the
// machine from the JSON file that FAKE_NVML names; tests/e2e/fake_nvidia.py writes it.
#include <nvml.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

namespace {

using Json = nlohmann::json;

Json Machine() { return Json::parse(std::ifstream(std::getenv("FAKE_NVML"))); }

// "errors": {"nvmlInit": 18} makes that function fail, for the machine or for one card.
template <typename Answer>
nvmlReturn_t Call(const Json& subject, const std::string& function, const Answer& answer) {
  const int error = subject.value("errors", Json::object()).value(function, 0);
  if (error == 0) answer(subject);
  return static_cast<nvmlReturn_t>(error);
}

// Handles are addresses in here.
char handles[64];
Json Card(nvmlDevice_t device) {
  return Machine()["cards"][reinterpret_cast<char*>(device) - handles];
}

void Copy(const Json& text, char* buffer, unsigned size) {
  std::snprintf(buffer, size, "%s", text.get<std::string>().c_str());
}

}  // namespace

// The header turns these names into their current versions.
nvmlReturn_t nvmlInit() {
  return Call(Machine(), "nvmlInit", [](const Json& /*machine*/) {});
}

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

const char* nvmlErrorString(nvmlReturn_t result) {
  if (result == NVML_ERROR_LIB_RM_VERSION_MISMATCH) return "Driver/library version mismatch";
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return Call(Machine(), "DriverVersion",
              [&](const Json& m) { Copy(m["driver"], version, length); });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return Call(Machine(), "CudaDriverVersion", [&](const Json& m) { *version = m["cuda"]; });
}

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) {
  return Call(Machine(), "Count", [&](const Json& m) { *count = m["cards"].size(); });
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return Call(Machine()["cards"][index], "HandleByIndex", [&](const Json& /*card*/) {
    *device = reinterpret_cast<nvmlDevice_t>(&handles[index]);
  });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return Call(Card(device), "UUID", [&](const Json& card) { Copy(card["uuid"], uuid, length); });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return Call(Card(device), "Name", [&](const Json& card) { Copy(card["name"], name, length); });
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  return Call(Card(device), "CudaComputeCapability", [&](const Json& card) {
    *major = card["capability"][0];
    *minor = card["capability"][1];
  });
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return Call(Card(device), "PciInfo", [&](const Json& card) {
    *pci = {};
    pci->bus = card["bus"];
    pci->pciDeviceId = card["pci_id"].get<unsigned>() << 16 | 0x10de;
    std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return Call(Card(device), "MemoryInfo", [&](const Json& card) {
    memory->total = memory->free = card["memory_mib"].get<unsigned long long>() << 20;
    memory->used = 0;
  });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  const Json card = Card(device);
  if (!card.contains("mig")) return NVML_ERROR_NOT_SUPPORTED;
  *current = *pending = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}

// NVIDIA's management library, loaded at run time. The few parts of its ABI that are needed are
// declared here, so that building takes no CUDA toolkit; the tests' stand-in is compiled against
// NVIDIA's own header.
#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>

#include "common/files/scan.h"

namespace muster::nvml {

using Handle = void*;

enum Code : int {
  kSuccess = 0,
  kNotSupported = 3,
  kNoPermission = 4,
  kInsufficientPower = 8,
  kDriverNotLoaded = 9,
  kTimeout = 10,
  kIrqIssue = 11,
  kLibraryNotFound = 12,
  kFunctionNotFound = 13,
  kGpuIsLost = 15,
  kResetRequired = 16,
  kVersionMismatch = 18,
};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_and_vendor, subsystem;
  char bus_id[32];
};
static_assert(sizeof(PciInfo) == 68);

struct Memory {
  unsigned long long total, free, used;
};

struct MemoryV2 {
  unsigned version = sizeof(MemoryV2) | 2U << 24;
  unsigned long long total = 0, reserved = 0, free = 0, used = 0;
};

struct Utilization {
  unsigned gpu, memory;
};

struct Event {
  Handle device;
  unsigned long long type, data;
  unsigned gpu_instance, compute_instance;
};
inline constexpr unsigned long long kXidEvents = 0x8;

// Thread-safe, and never unloaded, since a thread may be stuck in it.
class Library {
 public:
  // Nothing if it is not installed.
  static std::optional<Library> Load();

  // An older driver may lack any function.
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(handle_, name));
    return function != nullptr ? function(arguments...) : kFunctionNotFound;
  }

  // For a function that answers through its last parameter.
  template <typename Answer, typename... Arguments>
  std::optional<Answer> Get(const char* name, Arguments... arguments) const {
    Answer answer = {};
    if (Call(name, arguments..., &answer) != kSuccess) return std::nullopt;
    return answer;
  }

  // Empty if the call fails.
  template <typename... Arguments>
  std::string Text(const char* name, Arguments... arguments) const {
    constexpr unsigned kBytes = 96;
    char text[kBytes + 1] = {};
    return Call(name, arguments..., &text[0], kBytes) == kSuccess ? Cleaned(text) : "";
  }

  // Whether a driver upgrade has put another file in its place since it was loaded.
  bool WasReplaced() const;

  // "GPU is lost (NVML error 15)"
  std::string Describe(int code) const;

 private:
  explicit Library(void* handle);
  static std::string Cleaned(const char* text);

  void* handle_;
  fs::path path_;
  FileStamp stamp_;
};

}  // namespace muster::nvml

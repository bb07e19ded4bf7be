// The host locks that keep jobs and probes off each other's devices.
#pragma once

#include <optional>
#include <string>

#include "common/os/host_lock.h"

namespace muster {

// A job's processes hold it for as long as they may use the device. A probe only ever looks at it:
// holding it would keep a job waiting.
inline std::string JobLockName(const std::string& id) { return "device/" + id; }
inline std::optional<Fd> TryJobLock(const std::string& id) { return TryHostLock(JobLockName(id)); }
inline bool JobHoldsDevice(const std::string& id) { return IsHostLockHeld(JobLockName(id)); }

inline std::string ProbeLockName(const std::string& id) { return "probe/" + id; }
inline std::optional<Fd> TryProbeLock(const std::string& id) {
  return TryHostLock(ProbeLockName(id));
}
inline bool ProbeHoldsDevice(const std::string& id) { return IsHostLockHeld(ProbeLockName(id)); }

}  // namespace muster

// The host locks that keep probes apart from jobs and from each other.
#pragma once

#include <optional>
#include <string>

#include "common/os/host_lock.h"

namespace muster {

// A probe only ever looks at a job's lock: holding it would keep a job waiting.
inline bool JobHoldsDevice(const std::string& id) { return IsHostLockHeld("device/" + id); }

inline std::optional<Fd> TryProbeLock(const std::string& id) { return TryHostLock("probe/" + id); }

}  // namespace muster

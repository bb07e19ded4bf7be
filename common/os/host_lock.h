// Locks that every process on this machine sees, whichever user runs it.
//
// A lock is a bound socket in Linux's abstract namespace. So it needs no shared folder, passes to
// child processes, and ends exactly when its last holder does. Its reach is the network namespace.
#pragma once

#include <optional>
#include <string_view>

#include "common/os/fd.h"

namespace muster {

// Nothing if someone holds it.
std::optional<Fd> TryHostLock(std::string_view name);

// Looks without taking the lock.
bool IsHostLockHeld(std::string_view name);

}  // namespace muster

// Hides paths in a mount namespace of the calling process's own. Standard library only.
#pragma once

#include <string>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

// Returns what could not be done, with the cause in errno; or nothing. The mounts hold only once
// the process has given up CAP_SYS_ADMIN.
std::string HideByMounts(const Confinement& confinement);

}  // namespace muster::supervisor

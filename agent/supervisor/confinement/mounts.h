// Hides paths in a mount namespace of the calling process's own. Standard library only.
#pragma once

#include <string>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

// Returns what could not be done, with the cause in errno; or nothing. The mounts hold only once
// the process has given up CAP_SYS_ADMIN.
std::string HideByMounts(const Confinement& confinement);

// Mounts that view of the hidden paths over the one in the namespace of `process`, which an earlier
// HideByMounts has made. The calling process is of no further use.
bool RenewMounts(Confinement confinement, pid_t process);

}  // namespace muster::supervisor

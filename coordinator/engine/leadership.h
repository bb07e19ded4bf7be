// A coordinator's life: it stands by until it may lead, serves for a term, and stands by again.
// Only the leader listens, so whoever tries all of the addresses finds it.
#pragma once

#include "common/os/daemon/daemon.h"
#include "coordinator/engine/server.h"

namespace muster {

// Returns when the daemon is told to stop, or with a fault that waiting would not mend.
absl::Status RunCoordinator(ServerOptions options, Daemon& daemon);

}  // namespace muster

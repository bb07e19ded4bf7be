#pragma once

namespace muster {

// Whether systemd is stopping the whole machine, and not only the agent. False without systemd.
bool IsMachineShuttingDown();

}  // namespace muster

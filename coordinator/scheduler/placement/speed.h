#pragma once

#include "coordinator/scheduler/placement/fleet.h"

namespace muster::scheduler {

// How fast a device trains in its best precision, in V100s: what its class states, or else a round
// figure for its architecture. It ranks cards, and never decides what they may run.
double SpeedOf(const DeviceClass& device);

}  // namespace muster::scheduler

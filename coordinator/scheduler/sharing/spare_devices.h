// What becomes of the devices that no waiting job wants.
#pragma once

#include "coordinator/scheduler/demand.h"

namespace muster::scheduler {

// Widens the elastic jobs that are starting, restarts running ones with more GPUs, and then moves
// jobs with `repick: when_better` to better devices.
void UseSpareDevices(Draft& draft, Demands& demands);

}  // namespace muster::scheduler

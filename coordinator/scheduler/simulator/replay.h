// Plays a workload through the scheduler, from event to event.
#pragma once

#include <array>
#include <vector>

#include "coordinator/scheduler/simulator/strategy.h"

namespace muster::simulator {

// Times are in seconds.
struct Fate {
  double completion = -1;  // From its arrival to its end; negative if it never ended.
  double held = 0;         // Of that, the time for which it had devices.
  bool timed_out = false;
};

struct History {
  std::vector<Fate> fates;  // By job.
  int preemptions = 0;
  int moves = 0;
  double makespan = 0;
  // In GPU-seconds.
  std::array<double, 3> native = {};  // By Precision.
  double emulated = 0;
  std::vector<double> by_class;
  double wasted = 0;          // Of all that, on saving, restarting and work that was lost.
  double while_arriving = 0;  // And before the last arrival.
};

History Replay(const Cluster& cluster, const Workload& workload, const Assumptions& assumptions,
               const Strategy& strategy);

}  // namespace muster::simulator

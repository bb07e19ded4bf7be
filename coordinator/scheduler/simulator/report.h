// A simulation's results, always with what it assumed.
#pragma once

#include <span>
#include <string>

#include "coordinator/scheduler/simulator/simulate.h"

namespace muster::simulator {

struct Report {
  const Cluster& cluster;
  const Trace& trace;
  const Assumptions& assumptions;
  const Workload& workload;
  std::span<const Outcome> outcomes;  // The first is the one that was asked for.
};

std::string AsText(const Report& report);
// The first outcome's figures are at the top level, and the others' under `compared`.
std::string AsJson(const Report& report);

}  // namespace muster::simulator

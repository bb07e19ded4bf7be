// The share of jobs that were done within each time, one curve for each policy.
#pragma once

#include <span>
#include <string>

#include "coordinator/scheduler/simulator/simulate.h"

namespace muster::simulator {

std::string PlotAsText(std::span<const Outcome> outcomes);
std::string PlotAsSvg(std::span<const Outcome> outcomes);

}  // namespace muster::simulator

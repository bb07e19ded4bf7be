#pragma once

#include <functional>
#include <optional>
#include <string>

#include "coordinator/scheduler/placement/placer.h"

namespace muster::scheduler {

// One change to the job file that would start the job now or, for a view of the idle fleet, at
// least some day; or what to install on a node. Empty if there is none.
std::string Hint(const FleetView& view, const Shape& shape);

// The same, where `place_now` says whether a changed job would start, and where.
std::string Hint(const FleetView& view, const Shape& shape,
                 const std::function<std::optional<Placement>(const Shape&)>& place_now);

}  // namespace muster::scheduler

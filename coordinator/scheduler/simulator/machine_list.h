// A fleet as CSV, with a row for each machine, as Alibaba publishes its clusters.
#pragma once

#include <string_view>

#include "coordinator/scheduler/simulator/fleet_file.h"

namespace muster::simulator {

inline constexpr size_t kMaxMachineListBytes = 4 << 20;

// INVALID_ARGUMENT, with the line and the fix.
absl::StatusOr<Cluster> ParseMachineList(std::string_view bytes, std::string_view file_name);

}  // namespace muster::simulator

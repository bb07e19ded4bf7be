// Writes a cluster's own nodes and jobs as the files that `muster simulate` reads.
#pragma once

#include <string>
#include <string_view>

#include "coordinator/core/cluster.h"

namespace muster {

std::string FleetFileOf(const Cluster& cluster);

inline constexpr std::string_view kTraceHeader =
    "arrival_s,gpus,duration_s,speed,precision,gpu_memory_gib,user,queue,priority,time_limit_s,"
    "by_plain_user\n";

// For a job that has ended. Empty unless it ran on GPUs.
std::string TraceRowOf(const JobRecord& job);

}  // namespace muster

// System memory, as Linux reports it.
#pragma once

#include <cstdint>

namespace muster {

// What can still be had without swapping, within this process's control groups.
int64_t SpareHostBytes();

int64_t ResidentBytes();
int64_t PeakResidentBytes();

}  // namespace muster

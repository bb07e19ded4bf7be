#pragma once

#include "common/text/api_enum.h"

namespace muster {

// Why devices cannot serve a job, or kFits. The first that applies counts.
enum class ObstacleKind {
  kUnknown,
  kVendor,
  kModel,
  kArch,
  kSlice,
  kPrecision,
  kFp8,
  kGpuMemory,
  kLabels,
  kSoftware,
  kCpus,
  kMemory,
  kDisk,
  kUnavailable,
  kBusy,
  kFits,
};
// The API counts an architecture as a matter of the model, and fp8 as one of precision.
template <>
inline constexpr auto kApiWords<ObstacleKind> = std::to_array<std::string_view>(
    {"vendor", "model", "model", "slice", "precision", "precision", "gpu_memory", "labels",
     "software", "cpus", "memory", "disk", "unavailable", "busy", "fits"});

}  // namespace muster

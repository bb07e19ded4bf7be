// What a job needs. Jobs of one shape fit in the same places, so they are tried as one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/precision/precision.h"
#include "common/requirements/architecture.h"
#include "common/text/api_enum.h"
#include "coordinator/scheduler/placement/software.h"

namespace muster {

// Whether a gang may have GPUs of several models. It then runs at the pace of the slowest.
enum class MixModels {
  kIfNeeded,  // Only if no one model could ever hold it.
  kAlways,    // Rather than wait.
  kNever,
};
template <>
inline constexpr auto kApiWords<MixModels> = std::to_array<std::string_view>({"always", "never"});

}  // namespace muster

namespace muster::scheduler {

// Stands for a workdir or an input. Two that are equal by chance only misplace a job.
using TreeKey = size_t;
inline TreeKey KeyOfTree(const std::string& digest) { return std::hash<std::string>()(digest); }

struct Shape {
  std::vector<Precision> precisions;  // Best first.
  int gpus = 0;                       // 0 is a CPU job.
  int procs = 0;                      // A CPU job's ranks; 0 is one per node.
  int nodes = 0;                      // 0 is as few as possible.
  bool uneven = false;
  MixModels mix_models = MixModels::kIfNeeded;
  int64_t gpu_memory_bytes = 0;
  std::array<int64_t, 3> least_gpu_bytes = {};  // By Precision: what its model is known to need.
  // Per rank.
  int64_t cpus = 0;  // 0 is one in a CPU job and none in a GPU job.
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;
  std::vector<Vendor> vendors;  // Empty is any.
  std::map<std::string, std::string> labels;
  std::map<Vendor, requirements::ArchBound> arch;
  std::vector<std::string> models;  // Patterns. Empty is any.
  std::vector<std::string> exclude_models;
  bool fp8 = false;
  bool needs_bf16 = false;  // Its script computes in bf16, whatever it is assigned.
  SoftwareNeeds software;
  int avoided_node = -1;  // The id of one on which it has just failed.

  bool wants_gpus() const { return gpus > 0; }
  // Whether it holds any cores, memory or disk.
  bool wants_host() const { return gpus == 0 || cpus > 0 || memory_bytes > 0 || disk_bytes > 0; }
  int64_t GpuMemoryIn(Precision precision) const {
    return std::max(gpu_memory_bytes, least_gpu_bytes[static_cast<int>(precision)]);
  }
  int ranks() const { return wants_gpus() ? gpus : procs > 0 ? procs : std::max(nodes, 1); }
  auto operator<=>(const Shape&) const = default;
};

}  // namespace muster::scheduler

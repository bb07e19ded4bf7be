// A history of jobs, read from CSV. docs/reference/simulation.md lists the columns.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/precision/precision.h"
#include "common/text/units.h"

namespace muster::simulator {

inline constexpr int64_t kMaxTraceBytes = 64 * kMiB;
inline constexpr int kMaxTraceJobs = 200'000;

// Times are in seconds.
struct TraceJob {
  double arrival = 0;
  int gpus = 0;
  double work = 0;                    // Its run time on V100s. No policy may read it.
  std::vector<Precision> precisions;  // Empty if the trace does not say.
  std::string user;
  std::string queue;
  int priority = 0;
  double time_limit = 0;  // 0 is none.
  int64_t gpu_memory_bytes = 0;
  bool by_plain_user = false;
};

struct Trace {
  std::vector<TraceJob> jobs;  // In order of arrival; never empty.
  int cpu_jobs = 0;            // Which are left out.
  std::vector<std::string> unused_columns;
};

// INVALID_ARGUMENT, with the line and the fix.
absl::StatusOr<Trace> ParseTrace(std::string_view bytes, std::string_view file_name);

}  // namespace muster::simulator

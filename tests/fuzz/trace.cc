// The simulator's trace.
#include <algorithm>
#include <cmath>

#include "coordinator/scheduler/simulator/trace.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  using simulator::TraceJob;
  const absl::StatusOr<simulator::Trace> trace = simulator::ParseTrace(input, "trace.csv");
  if (!trace.ok()) return Expect(absl::IsInvalidArgument(trace.status()));
  Expect(!trace->jobs.empty() && std::ranges::is_sorted(trace->jobs, {}, &TraceJob::arrival));
  for (const TraceJob& job : trace->jobs) {
    Expect(job.gpus > 0 && job.work >= 0 && std::isfinite(job.arrival + job.work + job.time_limit));
  }
}

}  // namespace muster::fuzz

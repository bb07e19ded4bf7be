#pragma once

#include "absl/status/status.h"
#include "coordinator/engine/engine.h"
#include "muster/v1/dashboard.pb.h"

namespace muster {

// Its cost does not grow with the length of a line.
absl::Status ListWaitingJobs(EngineState& state, v1::ListWaitingJobsResponse& response);

}  // namespace muster

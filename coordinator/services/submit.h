#pragma once

#include <string>

#include "coordinator/services/backend.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// Queues the job, or finds the one that the same request queued before.
absl::Status SubmitJob(const Backend& backend, const std::string& owner,
                       const v1::SubmitJobRequest& request, v1::SubmitJobResponse& response);

}  // namespace muster

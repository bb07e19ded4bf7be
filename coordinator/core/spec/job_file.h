// Reads job files. Clients send them as text, so that there is one judge of them.
#pragma once

#include "absl/status/statusor.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// INVALID_JOB, with the line or flag, the cause and the fix. What the request leaves out
// stays as in `base`.
absl::StatusOr<v1::ParseJobResponse> ParseJobFile(const v1::ParseJobRequest& request,
                                                  const v1::JobSpec& base = {});

}  // namespace muster

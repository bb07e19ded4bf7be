// The calls that take a new job.
#pragma once

#include "coordinator/services/backend.h"

namespace muster {

absl::StatusOr<v1::ParseJobResponse> ParseJob(const Backend& backend, const Credential& caller,
                                              const v1::ParseJobRequest& request);

absl::StatusOr<v1::PlanJobResponse> PlanJob(const Backend& backend, const Credential& caller,
                                            const v1::PlanJobRequest& request);

// Queues the job or sweep, or finds the one that the same request queued before.
absl::Status SubmitJob(const Backend& backend, const grpc::ServerContext& call,
                       const v1::SubmitJobRequest& request, v1::SubmitJobResponse& response);

}  // namespace muster

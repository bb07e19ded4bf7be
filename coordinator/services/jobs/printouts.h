// The job service's calls that answer in words. Each reads what the plain calls would show its
// caller, and has coordinator/views word that once the engine's lock is free again.
#pragma once

#include "coordinator/services/backend.h"
#include "muster/v1/job_service.grpc.pb.h"

namespace muster {

absl::Status ShowJobs(const Backend& backend, const grpc::ServerContext& call,
                      const v1::ShowJobsRequest& request,
                      grpc::ServerWriter<v1::ShowJobsResponse>& writer);

absl::Status ShowStatus(const Backend& backend, const grpc::ServerContext& call,
                        const v1::ShowStatusRequest& request,
                        grpc::ServerWriter<v1::ShowStatusResponse>& writer);

absl::Status FollowJob(const Backend& backend, const grpc::ServerContext& call,
                       const v1::FollowJobRequest& request,
                       grpc::ServerWriter<v1::FollowJobResponse>& writer);

}  // namespace muster

// The job service's streaming calls.
#pragma once

#include "coordinator/services/backend.h"
#include "muster/v1/job_service.grpc.pb.h"

namespace muster {

// Waits for a change to a job that has this many attempts, but for a second at most, which notices
// a caller that has gone, and a waiting job's new reason.
absl::Status AwaitChange(JobSignals::Subscription& subscription, const grpc::ServerContext& call,
                         int attempts, absl::Time deadline = absl::InfiniteFuture());

absl::Status WatchJob(const Backend& backend, const grpc::ServerContext& call,
                      const v1::WatchJobRequest& request,
                      grpc::ServerWriter<v1::WatchJobResponse>& writer);

absl::Status ReadLogs(const Backend& backend, const grpc::ServerContext& call,
                      const v1::ReadLogsRequest& request,
                      grpc::ServerWriter<v1::ReadLogsResponse>& writer);

absl::Status ReadMetrics(const Backend& backend, const Credential& caller,
                         const v1::ReadMetricsRequest& request,
                         grpc::ServerWriter<v1::ReadMetricsResponse>& writer);

absl::Status ListJobFiles(const Backend& backend, const Credential& caller,
                          const v1::ListJobFilesRequest& request,
                          grpc::ServerWriter<v1::ListJobFilesResponse>& writer);

}  // namespace muster

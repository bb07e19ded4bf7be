// Boils a job's streams down to what a page shows. Both are ordinary clients of the API.
#pragma once

#include "grpcpp/client_context.h"
#include "muster/v1/dashboard.pb.h"
#include "muster/v1/job_service.grpc.pb.h"

namespace muster {

// Reads on from the query's cursor, for about a second at most.
grpc::Status ReadLogPage(v1::JobService::Stub& jobs, grpc::ClientContext& call,
                         const v1::LogQuery& query, v1::LogPage& page);

grpc::Status ReadSeries(v1::JobService::Stub& jobs, grpc::ClientContext& call,
                        const v1::ReadMetricsRequest& request, v1::SeriesList& list);

}  // namespace muster

// The calls that filter and page.
#pragma once

#include "coordinator/engine/engine.h"
#include "muster/v1/job_service.pb.h"
#include "muster/v1/nodes.pb.h"
#include "muster/v1/users.pb.h"

namespace muster {

absl::Status ListJobs(EngineState& state, const Credential& caller,
                      const v1::ListJobsRequest& request, v1::ListJobsResponse& response);
absl::Status ListNodes(const Cluster& cluster, const v1::ListNodesRequest& request,
                       v1::ListNodesResponse& response);
absl::Status ListAuditEvents(Store& store, const v1::ListAuditEventsRequest& request,
                             v1::ListAuditEventsResponse& response);

}  // namespace muster

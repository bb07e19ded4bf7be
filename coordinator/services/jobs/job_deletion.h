// Deletes ended jobs' logs and files on request.
#pragma once

#include "coordinator/services/backend.h"

namespace muster {

// Marks the jobs as collected; the collector then frees their room.
absl::Status DeleteJobFiles(const Backend& backend, const grpc::ServerContext& call,
                            const v1::DeleteJobFilesRequest& request,
                            v1::DeleteJobFilesResponse& response);

}  // namespace muster

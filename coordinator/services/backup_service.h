#pragma once

#include <memory>

#include "coordinator/blobs/retention/collector.h"
#include "coordinator/services/backend.h"
#include "coordinator/store/backup/backup.h"
#include "grpcpp/impl/service_type.h"

namespace muster {

// What the arguments refer to must outlive the service.
std::unique_ptr<grpc::Service> MakeBackupService(BackupSource source, const Backend& backend,
                                                 Collector& collector);

}  // namespace muster

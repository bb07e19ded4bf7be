// The gRPC services. proto/muster/v1 documents what each call does.
#pragma once

#include <memory>

#include "coordinator/blobs/retention/deletion_guard.h"
#include "coordinator/services/backend.h"
#include "coordinator/store/backup/backup.h"
#include "grpcpp/impl/service_type.h"

namespace muster {

std::unique_ptr<grpc::Service> MakeAgentService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeBackupService(BackupSource source, const Backend& backend,
                                                 DeletionGuard& deletions);
std::unique_ptr<grpc::Service> MakeBlobService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeJobService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeNodeService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeSecretService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeSharingService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeUserService(const Backend& backend);

}  // namespace muster

// Gets a job's secrets, and lets an agent's successor mask the values that the ranks were given,
// which their owner may have changed or removed since.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/attempt/folder.h"
#include "common/files/transfer.h"
#include "common/os/process.h"
#include "muster/store/v1/agent_state.pb.h"

namespace muster {

// Asks the coordinator, and waits for one that is away for as long as `options` say to retry.
absl::StatusOr<v1::GetSuppliesResponse> GetSupplies(
    const std::shared_ptr<grpc::Channel>& channel, const TransferOptions& options, bool only_key,
    const std::function<void()>& on_retry = [] {});

// The same for the export of the job's results.
absl::StatusOr<v1::GetSuppliesResponse> GetExportSupplies(
    const std::shared_ptr<grpc::Channel>& channel, const TransferOptions& options);

// The key stays with the coordinator, so the record alone tells nothing.
void SealSecrets(const Environment& secrets, const std::string& key,
                 store::v1::LaunchRecord& launch);

// The values to mask. If some cannot be found, they include kUnknownSecret. `ask` calls
// GetSupplies.
std::vector<std::string> RecoverSecrets(
    const store::v1::LaunchRecord& launch, const AttemptFolder& folder,
    const std::function<absl::StatusOr<v1::GetSuppliesResponse>(bool only_key)>& ask);

}  // namespace muster

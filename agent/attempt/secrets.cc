#include "agent/attempt/secrets.h"

#include <optional>
#include <set>

#include "absl/strings/str_split.h"
#include "agent/attempt/masking.h"
#include "agent/attempt/retry.h"
#include "agent/supervisor/process_tree.h"
#include "common/files/seal.h"
#include "common/rpc/channel.h"
#include "muster/v1/agent_service.grpc.pb.h"

namespace muster {
namespace {

using Values = std::vector<std::string>;

std::optional<Values> UnsealAll(const store::v1::LaunchRecord& launch, const std::string& key) {
  if (key.size() != kSealingKeyBytes) return std::nullopt;
  Values values;
  for (const std::string& sealed : launch.sealed_secrets()) {
    std::optional<std::string> value = Unseal(key, launch.assignment().attempt_id(), sealed);
    if (!value) return std::nullopt;
    values.push_back(*std::move(value));
  }
  return values;
}

// Nothing unless its processes show each of them.
std::optional<Values> ReadFromRanks(const v1::JobSpec& spec, const AttemptFolder& folder) {
  const std::set<std::string> names(spec.secrets().begin(), spec.secrets().end());
  std::set<std::string> found;
  std::set<std::string> values;
  for (const pid_t id : supervisor::WithRankMark(folder.mark())) {
    for (const std::string& entry : supervisor::ReadProcList(id, "environ")) {
      const std::pair<std::string, std::string> variable =
          absl::StrSplit(entry, absl::MaxSplits('=', 1));
      if (!names.contains(variable.first) || variable.second.empty()) continue;
      found.insert(variable.first);
      values.insert(variable.second);
    }
  }
  return found == names ? std::optional(Values(values.begin(), values.end())) : std::nullopt;
}

absl::StatusOr<v1::GetSuppliesResponse> AskForSupplies(
    v1::GetSuppliesRequest request, const std::shared_ptr<grpc::Channel>& channel,
    const TransferOptions& options, const std::function<void()>& on_retry) {
  request.set_attempt_id(options.attempt_id);
  for (;; on_retry()) {
    grpc::ClientContext call;
    SetTimeout(call, absl::Minutes(1));
    v1::GetSuppliesResponse response;
    absl::Status status =
        FromGrpc(v1::AgentService::NewStub(channel)->GetSupplies(&call, request, &response));
    if (status.ok()) return response;
    if (!IsRetryable(status) || !options.should_retry(status)) return status;
  }
}

}  // namespace

absl::StatusOr<v1::GetSuppliesResponse> GetSupplies(const std::shared_ptr<grpc::Channel>& channel,
                                                    const TransferOptions& options, bool only_key,
                                                    const std::function<void()>& on_retry) {
  v1::GetSuppliesRequest request;
  request.set_only_key(only_key);
  return AskForSupplies(request, channel, options, on_retry);
}

absl::StatusOr<v1::GetSuppliesResponse> GetExportSupplies(
    const std::shared_ptr<grpc::Channel>& channel, const TransferOptions& options) {
  v1::GetSuppliesRequest request;
  request.set_for_export(true);
  return AskForSupplies(request, channel, options, [] {});
}

void SealSecrets(const Environment& secrets, const std::string& key,
                 store::v1::LaunchRecord& launch) {
  // There is none without secrets, or from a coordinator of release 0.1.0.
  if (key.size() != kSealingKeyBytes) return;
  for (const auto& [name, value] : secrets) {
    launch.add_sealed_secrets(Seal(key, launch.assignment().attempt_id(), value));
  }
}

Values RecoverSecrets(
    const store::v1::LaunchRecord& launch, const AttemptFolder& folder,
    const std::function<absl::StatusOr<v1::GetSuppliesResponse>(bool only_key)>& ask) {
  const v1::JobSpec& spec = launch.assignment().spec();
  if (spec.secrets().empty()) return {};
  // First, since they may end while the coordinator is awaited.
  std::optional<Values> shown = ReadFromRanks(spec, folder);
  if (!launch.sealed_secrets().empty()) {
    const std::string key =
        ask(/*only_key=*/true).value_or(v1::GetSuppliesResponse()).sealing_key();
    if (std::optional<Values> sealed = UnsealAll(launch, key)) return *std::move(sealed);
  }
  if (shown) return *std::move(shown);
  Values values = {std::string(kUnknownSecret)};
  const auto current = ask(/*only_key=*/false).value_or(v1::GetSuppliesResponse());
  for (const auto& [name, value] : current.secrets()) values.push_back(value);
  return values;
}

}  // namespace muster

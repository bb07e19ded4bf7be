// How a command reaches its cluster, and finds a job there.
#pragma once

#include <string>

#include "common/rpc/channel.h"
#include "common/status/macros.h"
#include "sdk/cpp/client.h"

namespace muster::cli {

// How long a command that follows a job waits for a coordinator that has gone away.
inline constexpr absl::Duration kFollowerPatience = absl::Hours(1);

// The cluster that `--config` names, or else the user's usual one.
struct ClusterConfig {
  std::string file;

  bool Exists() const { return !file.empty() || DefaultConfigFile(); }
  absl::StatusOr<Client> Connect(
      absl::Duration patience = ClientOptions().reconnect_patience) const;
  // For the services that the SDK does not wrap. It has waited for a leader, and explained a wrong
  // config, as the SDK does.
  absl::StatusOr<Connection> CheckedConnection() const;
};

// One call of such a service. It is not retried.
template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> CallOnce(const Connection& connection,
                                  grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                               Response*),
                                  const std::type_identity_t<Request>& request) {
  Stub stub(OpenChannel(connection));
  grpc::ClientContext call;
  SetTimeout(call, absl::Minutes(1));
  Response response;
  RETURN_IF_ERROR(FromGrpc((stub.*method)(&call, request, &response)));
  return response;
}

// How a stream of such a service has ended. `consequence` is said if the coordinator went away.
absl::Status ExplainLoss(const grpc::Status& ending, std::string_view consequence);

// This program's user, for the calls that answer in words.
v1::Audience ThisUser();

// For the commands that cannot take a sweep, and explain so.
absl::StatusOr<v1::Job> FindOneJob(const Client& client, const std::string& job);
absl::Status CheckNotCollected(const v1::Job& job);

// The last response of following a job or a sweep without remarks.
absl::StatusOr<v1::FollowJobResponse> AwaitEnding(
    const Client& client, const std::string& id, absl::Duration timeout = absl::InfiniteDuration());

}  // namespace muster::cli

// Connections to the coordinator.
#pragma once

#include <memory>

#include "absl/time/time.h"
#include "common/config/connection.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"

namespace muster {

// Both ends ping this often, and each must put up with the other's pings.
inline constexpr int kKeepaliveMs = 10'000;
inline constexpr int kMaxMessageBytes = 64 << 20;

// A TLS channel that trusts only the cluster's CA and sends the token with every call.
std::shared_ptr<grpc::Channel> OpenChannel(const Connection& connection);

void SetTimeout(grpc::ClientContext& context, absl::Duration timeout);

}  // namespace muster

#pragma once

#include <atomic>
#include <functional>

#include "absl/status/status.h"
#include "agent/uplink/attempts.h"
#include "agent/uplink/identity.h"
#include "agent/uplink/prefetcher.h"
#include "agent/uplink/requests.h"
#include "muster/v1/agent_service.grpc.pb.h"

namespace muster {

// Holds the agent's one stream to the coordinator, and opens it again whenever it breaks.
class Uplink {
 public:
  Uplink(Connection join, Identity identity, AgentContext& context, Attempts& attempts);

  // Calls `on_joined` once, when the coordinator first answers. Returns only a refusal that trying
  // again would not change; with `awaits_name`, a name that is taken is not one, and this agent's
  // name goes to any that comes after it.
  absl::Status Run(bool awaits_name, const std::function<void()>& on_joined);
  // From any thread.
  bool IsConnected() const { return is_connected_; }
  // From any thread, just before an exit that leaves the ranks running: tells the coordinator that
  // the node is not dying. It waits only a moment for that to arrive.
  void AnnounceRestart();

 private:
  using Stream = grpc::ClientReaderWriter<v1::SyncRequest, v1::SyncResponse>;

  absl::Status FindOwnAddress();
  absl::Status Join() const;
  absl::Status RunStream(const std::function<void()>& on_answer);
  void SendReports(Stream& stream, const std::atomic<bool>& is_over);

  const Connection join_;
  const Identity identity_;
  AgentContext& context_;
  Attempts& attempts_;
  const uint64_t incarnation_;
  PathChecker paths_{context_.changed};
  ExecBridge execs_{context_.channel, context_.accounts};
  Prefetcher prefetcher_{context_.files, context_.channel, context_.changed};
  int64_t epoch_ = 0;
  bool is_replaceable_ = false;
  std::atomic<int64_t> heartbeat_ms_ = 1000;
  std::atomic<bool> is_connected_ = false;
  std::atomic<bool> is_restarting_ = false;
};

}  // namespace muster

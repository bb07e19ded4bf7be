#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "common/files/transfer.h"
#include "common/os/signals.h"
#include "muster/v1/agent_service.grpc.pb.h"

namespace muster {

// Copies an attempt's log, or its events file, to the coordinator as it grows, on a thread of its
// own.
class LogShipper {
 public:
  enum class Kind { kOutput, kEvents };

  LogShipper(const std::shared_ptr<grpc::Channel>& channel, fs::path log, Kind kind,
             TransferOptions options, std::vector<std::string> secrets = {});
  ~LogShipper() { Finish().IgnoreError(); }

  // Says that the log may have grown.
  void Notify() { wakeup_.Notify(); }
  // Waits until all of the log is with the coordinator, or cannot be.
  absl::Status Finish();

 private:
  void Run();
  absl::Status ShipAvailable(bool is_last_round);

  const std::unique_ptr<v1::AgentService::Stub> stub_;
  const fs::path log_;
  const Kind kind_;
  const TransferOptions options_;
  const std::vector<std::string> secrets_;  // To mask in events; output is masked already.
  Wakeup wakeup_;
  std::atomic<bool> is_complete_ = false;
  int64_t offset_ = 0;
  absl::Status status_;
  std::thread thread_;
};

}  // namespace muster

// What the coordinator asks of a node beside its attempts. Threads run only while there is work,
// and both objects must last as long as the process.
#pragma once

#include <map>
#include <set>

#include "absl/synchronization/mutex.h"
#include "agent/environment/accounts/accounts.h"
#include "common/os/signals.h"
#include "muster/v1/agent_service.grpc.pb.h"

namespace muster {

// Looks for the paths that waiting jobs need, on a thread that a dead mount may block. Thread-safe.
class PathChecker {
 public:
  explicit PathChecker(Wakeup& changed) : changed_(changed) {}

  // Those that were missing are looked for again before they are reported.
  void Want(std::set<std::string> paths);
  std::map<std::string, bool> Answers() const;

 private:
  void Run();

  Wakeup& changed_;
  mutable absl::Mutex mutex_;
  std::set<std::string> wanted_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, bool> answers_ ABSL_GUARDED_BY(mutex_);
  bool was_asked_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;
};

// Joins each caller of Exec with the attempt's supervisor.
class ExecBridge {
 public:
  ExecBridge(std::shared_ptr<grpc::Channel> channel, const Accounts& accounts)
      : channel_(std::move(channel)), accounts_(accounts) {}

  // Takes up the calls that are new in this message.
  void Serve(const v1::SyncResponse& response);

 private:
  const std::shared_ptr<grpc::Channel> channel_;
  const Accounts& accounts_;
  std::set<std::string> taken_;
};

}  // namespace muster

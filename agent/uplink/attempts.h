#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "agent/attempt/runner.h"

namespace muster {

// The attempts on this node, kept in line with the coordinator's list. Thread-safe.
class Attempts {
 public:
  // Adopts those that an earlier agent left.
  explicit Attempts(AgentContext& context);

  // `is_first` says that the stream has only just opened.
  void Apply(const v1::SyncResponse& response, bool is_first);
  // Ends every attempt, now and from now on.
  void Leave(v1::StopMode mode);
  // The machine is about to go down, so what the ranks save from now on must reach the disk.
  void FlushAtEnd();

  v1::SyncRequest Report();

 private:
  AgentContext& context_;
  absl::Mutex mutex_;
  std::map<std::string, std::unique_ptr<Runner>> runners_ ABSL_GUARDED_BY(mutex_);
  v1::StopMode leaving_ ABSL_GUARDED_BY(mutex_) = v1::STOP_MODE_UNSPECIFIED;
};

}  // namespace muster

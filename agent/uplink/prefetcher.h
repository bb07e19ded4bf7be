#pragma once

#include <memory>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "agent/storage/file_cache.h"
#include "common/os/signals.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// Fills the cache with the trees that the coordinator hints at, one at a time. A failure only
// leaves the work to the attempt. Thread-safe; it must last as long as the process.
class Prefetcher {
 public:
  Prefetcher(FileCache& cache, std::shared_ptr<grpc::Channel> channel, Wakeup& changed)
      : cache_(cache), channel_(std::move(channel)), changed_(changed) {}

  // Gives up at once a tree that is not listed any more, or that an assigned attempt fetches.
  void Follow(const v1::SyncResponse& response);

 private:
  void Run();
  absl::Status CheckIsWanted(const std::string& tree) const;

  FileCache& cache_;
  const std::shared_ptr<grpc::Channel> channel_;
  Wakeup& changed_;
  mutable absl::Mutex mutex_;
  std::set<std::string> wanted_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> tried_ ABSL_GUARDED_BY(mutex_);  // Of those; none is tried twice.
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace muster

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "agent/storage/file_cache.h"
#include "common/os/signals.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// Fills the cache with what the coordinator hints at: trees, one at a time, and files that are
// still being uploaded. A failure only leaves the work to the attempt. Thread-safe; it must last as
// long as the process.
class Prefetcher {
 public:
  Prefetcher(FileCache& cache, std::shared_ptr<grpc::Channel> channel, Wakeup& changed)
      : cache_(cache), channel_(std::move(channel)), changed_(changed) {}

  // Gives up at once a tree that is not listed any more, or that an assigned attempt fetches.
  void Follow(const v1::SyncResponse& response);

 private:
  struct Arrival {
    bool is_listed = true;
    bool is_running = true;
    // Once it has been uploaded. From then on it is fetched to its end, and attempts wait for that.
    std::optional<BlobCache::Expectation> expectation;
  };

  void FollowArrivals(const v1::SyncResponse& response) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FetchTrees();
  void FetchArrival(const v1::ArrivingFile& file);
  // It gives up once `is_wanted`, which is asked under the lock, says no.
  Transfer TransferWhile(std::function<bool()> is_wanted) const;

  FileCache& cache_;
  const std::shared_ptr<grpc::Channel> channel_;
  Wakeup& changed_;
  mutable absl::Mutex mutex_;
  std::set<std::string> wanted_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> tried_ ABSL_GUARDED_BY(mutex_);  // Of those; none is tried twice.
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<std::string, Arrival> arrivals_ ABSL_GUARDED_BY(mutex_);  // By id.
};

}  // namespace muster

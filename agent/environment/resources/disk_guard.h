#pragma once

#include "agent/environment/resources/usage.h"
#include "agent/periodic_thread.h"

namespace muster {

// Keeps one attempt from filling the disk under others, on a thread of its own. When the disk is
// nearly full and `make_room` does not help, it evicts the one that is furthest above what it has
// reserved.
class DiskGuard {
 public:
  // `attempts` must outlive this object. `folder` is on the disk.
  DiskGuard(const UsageRegistry& attempts, fs::path folder, std::function<void()> make_room);

 private:
  absl::Duration Poll();
  void EvictLargest(int64_t least_bytes);

  const UsageRegistry& attempts_;
  const fs::path folder_;
  const std::function<void()> make_room_;
  std::string evicted_;  // The last one's mark.
  PeriodicThread thread_;
};

}  // namespace muster

#pragma once

#include <thread>

#include "absl/synchronization/notification.h"
#include "agent/environment/resources/tenants.h"

namespace muster {

// Keeps one attempt from filling the disk under others, on a thread of its own. When the disk is
// nearly full and `make_room` does not help, it evicts the one that is furthest above what it has
// reserved.
class DiskGuard {
 public:
  // `tenants` must outlive this object. `folder` is on the disk.
  DiskGuard(const Tenants& tenants, fs::path folder, std::function<void()> make_room);
  ~DiskGuard();

 private:
  void Run();
  void EvictLargest(int64_t least_bytes);

  const Tenants& tenants_;
  const fs::path folder_;
  const std::function<void()> make_room_;
  std::string evicted_;  // The last one's mark.
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace muster

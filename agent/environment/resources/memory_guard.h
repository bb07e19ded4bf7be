#pragma once

#include <map>
#include <thread>

#include "absl/synchronization/notification.h"
#include "agent/environment/resources/tenants.h"

namespace muster {

// Points the kernel's OOM killer at the attempt that is furthest above its share of the memory, on
// a thread of its own. That needs neither cgroups nor root. Thread-safe.
class MemoryGuard {
 public:
  // `tenants` must outlive this object.
  explicit MemoryGuard(const Tenants& tenants) : tenants_(tenants), thread_([this] { Run(); }) {}
  ~MemoryGuard();

  // For an attempt that the kernel has just hit: whether it has lately kept within its share while
  // another has not. A job that takes all memory between two looks also seems to have kept within.
  bool WasCrowdedOut(const std::string& mark);

 private:
  void Run();
  void Look();

  const Tenants& tenants_;
  absl::Mutex mutex_;
  std::map<std::string, absl::Time> last_above_share_ ABSL_GUARDED_BY(mutex_);  // By mark.
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace muster

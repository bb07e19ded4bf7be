#pragma once

#include <map>
#include "agent/environment/resources/usage.h"
#include "agent/periodic_thread.h"

namespace muster {

// Points the kernel's OOM killer at the attempt that is furthest above its share of the memory, on
// a thread of its own. That needs neither cgroups nor root. Thread-safe.
class MemoryGuard {
 public:
  // `attempts` must outlive this object.
  explicit MemoryGuard(const UsageRegistry& attempts);

  // For an attempt that the kernel has just hit: whether it has lately kept within its share while
  // another has not. A job that takes all memory between two looks also seems to have kept within.
  bool WasCrowdedOut(const std::string& mark);

 private:
  absl::Duration Poll();
  void Look();

  const UsageRegistry& attempts_;
  absl::Mutex mutex_;
  std::map<std::string, absl::Time> last_above_share_ ABSL_GUARDED_BY(mutex_);  // By mark.
  PeriodicThread thread_;
};

}  // namespace muster

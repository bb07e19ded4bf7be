#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace muster {

// Keeps values while they are in use, however large they are. A download asks about its file list
// once for each batch, so a cache with a size limit would cost the square of a long list's length.
// Thread-safe.
template <typename Value>
class RecentlyUsed {
 public:
  // Null if it is not kept.
  std::shared_ptr<const Value> Find(const std::string& key) {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = absl::Now();
    std::shared_ptr<const Value> value;
    if (const auto found = items_.find(key); found != items_.end()) {
      found->second.used = now;
      value = found->second.value;
    }
    if (now - swept_ > kKeptUnused) {
      absl::erase_if(items_,
                     [&](const auto& item) { return now - item.second.used > kKeptUnused; });
      swept_ = now;
    }
    return value;
  }

  void Keep(const std::string& key, std::shared_ptr<const Value> value) {
    const absl::MutexLock lock(mutex_);
    items_[key] = {std::move(value), absl::Now()};
  }

  void Clear() {
    const absl::MutexLock lock(mutex_);
    items_.clear();
  }

 private:
  static constexpr absl::Duration kKeptUnused = absl::Minutes(1);

  struct Item {
    std::shared_ptr<const Value> value;
    absl::Time used;
  };

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Item> items_ ABSL_GUARDED_BY(mutex_);
  absl::Time swept_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster

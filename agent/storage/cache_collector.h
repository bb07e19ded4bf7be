#pragma once

#include "agent/environment/accounts/accounts.h"
#include "agent/periodic_thread.h"
#include "agent/storage/file_cache.h"
#include "common/files/retention.h"

namespace muster {

// Deletes, on a thread of its own, what a node has not used within the retention: cached content,
// and what `setup` scripts have built. On another, it shrinks the cache as the disk fills.
class CacheCollector {
 public:
  // `files` and `accounts` must outlive this object.
  CacheCollector(fs::path cache_folder, absl::Duration retention, FileCache& files,
                 const Accounts& accounts);

  // For a disk that is nearly full: deletes whatever can be made again and no job uses.
  // Thread-safe.
  void MakeRoom() const;

 private:
  absl::Duration DeleteUnused();
  absl::Duration WatchDisk();
  void DeleteSetups(absl::Time oldest) const;

  const fs::path cache_folder_;
  const absl::Duration retention_;
  FileCache& files_;
  const Accounts& accounts_;
  int64_t free_before_ = 0;  // WatchDisk's.
  PeriodicThread thread_;
  PeriodicThread disk_thread_;
};

}  // namespace muster

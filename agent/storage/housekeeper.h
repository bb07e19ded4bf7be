#pragma once

#include <thread>

#include "absl/synchronization/notification.h"
#include "agent/environment/accounts/accounts.h"
#include "agent/storage/file_cache.h"
#include "common/files/retention.h"

namespace muster {

struct HousekeeperOptions {
  fs::path cache_folder;
  absl::Duration retention = kDefaultRetention;
};

// Deletes, on a thread of its own, what a node has not used within the retention: cached content,
// and what `setup` scripts have built. On another, it makes the cache give way as the disk fills.
class Housekeeper {
 public:
  // `files` and `accounts` must outlive this object.
  Housekeeper(HousekeeperOptions options, FileCache& files, const Accounts& accounts);
  ~Housekeeper();

  // For a disk that is nearly full: deletes whatever can be made again and no job uses.
  // Thread-safe.
  void MakeRoom() const;

 private:
  void Run();
  void WatchDisk();
  void DeleteSetups(absl::Time oldest) const;

  const HousekeeperOptions options_;
  FileCache& files_;
  const Accounts& accounts_;
  absl::Notification stopping_;
  std::thread thread_;
  std::thread disk_thread_;
};

}  // namespace muster

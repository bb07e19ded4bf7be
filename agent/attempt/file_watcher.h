#pragma once

#include <map>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "common/os/files.h"
#include "common/os/signals.h"

namespace muster {

// Wakes threads when files are written. One serves all attempts, because a user may have only 128
// inotify instances. Thread-safe. Where the kernel refuses a watch, no wake-up comes.
class FileWatcher {
 public:
  FileWatcher();
  ~FileWatcher();

  // Covers the files directly in `folder`. `wakeup` must live until Forget.
  int Watch(const fs::path& folder, Wakeup& wakeup);
  void Forget(int watch);

 private:
  void Run();

  const Fd inotify_;
  Wakeup closing_;
  absl::Mutex mutex_;
  std::map<int, Wakeup*> wakeups_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace muster

#pragma once

#include <functional>
#include <thread>

#include "absl/synchronization/notification.h"

namespace muster {

// Repeats `work`, which returns the pause until its next call. The destructor waits for a call that
// is under way, so declare it after all that `work` uses.
class PeriodicThread {
 public:
  PeriodicThread(absl::Duration pause, std::function<absl::Duration()> work)
      : thread_([this, pause, work = std::move(work)]() mutable {
          while (!stopping_.WaitForNotificationWithTimeout(pause)) pause = work();
        }) {}
  ~PeriodicThread() {
    stopping_.Notify();
    thread_.join();
  }

 private:
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace muster

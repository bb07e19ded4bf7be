// Things to wait for with poll: signals, and wake-ups from other threads.
#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "common/os/fd.h"

namespace muster {

// Turns signals into readable data. Make it before any thread starts, since threads inherit the
// mask. Under nohup, SIGHUP stays ignored.
class SignalQueue {
 public:
  explicit SignalQueue(std::initializer_list<int> signals);

  int fd() const { return fd_.get(); }
  // Blocks until a signal has arrived, and returns its number.
  int Take();

 private:
  Fd fd_;
};

// Lets any thread wake one that polls.
class Wakeup {
 public:
  Wakeup();

  int fd() const { return fd_.get(); }
  void Notify();
  void Clear();

 private:
  Fd fd_;
};

// The first of `fds` that is readable or closed; nothing after the timeout. Skips negative ones.
std::optional<int> WaitForAny(const std::vector<int>& fds,
                              absl::Duration timeout = absl::InfiniteDuration());

}  // namespace muster

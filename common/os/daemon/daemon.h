#pragma once

#include "common/os/signals.h"

namespace muster {

// Sets up a daemon's process: its logging, signals and limits. Make it before any thread starts.
class Daemon {
 public:
  enum class Stop { kSignal, kLifelineClosed, kOwnRequest };

  // With a lifeline, standard input is a pipe that closes when the daemon's starter ends.
  explicit Daemon(bool has_lifeline);

  // Nothing after the timeout.
  std::optional<Stop> WaitForStop(absl::Duration timeout = absl::InfiniteDuration());
  // From any thread.
  void RequestStop() { own_request_.Notify(); }

 private:
  SignalQueue signals_;
  Wakeup own_request_;
  bool has_lifeline_;
};

}  // namespace muster

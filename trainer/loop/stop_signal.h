// SIGTERM means "save and exit". Linking this file blocks the signal in every thread from the start
// of the process, so it interrupts no system call in LibTorch and waits until it is asked about.
#pragma once

#include <chrono>
#include <thread>

namespace muster {

// Returns false if `token` cut the sleep short.
bool Sleep(const std::stop_token& token, std::chrono::milliseconds duration);

bool StopRequested();

// For work with nothing to save: SIGTERM ends the process as usual.
void DieOnStopSignal();

// Guards start-up, with its downloads and its wait for ranks that may never come. While it lives, a
// stop request that is still unanswered after a few seconds ends the process; nothing has been
// trained that could be lost.
class StartUpWatchdog {
 public:
  StartUpWatchdog();

 private:
  std::jthread thread_;
};

}  // namespace muster

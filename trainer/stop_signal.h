// SIGTERM means "save and exit". Linking this file blocks the signal in every thread from the start
// of the process, so it interrupts no system call in LibTorch and waits until it is asked about.
#pragma once

#include <thread>

namespace muster {

bool StopRequested();

// For work with nothing to save: SIGTERM ends the process as usual.
void DieOnStopSignal();

// Guards a wait for other ranks, which may never come. While it lives, a stop request that is still
// unanswered after a few seconds ends the process; nothing has been trained that could be lost.
class RendezvousWatchdog {
 public:
  RendezvousWatchdog();

 private:
  std::jthread thread_;
};

}  // namespace muster

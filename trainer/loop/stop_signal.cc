#include "trainer/loop/stop_signal.h"

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "trainer/loop/train.h"

namespace muster {
namespace {

constexpr std::chrono::milliseconds kPollInterval(100);
constexpr std::chrono::seconds kPatience(5);

void MaskStopSignal(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigprocmask(how, &signals, nullptr);
}

void BlockStopSignal() { MaskStopSignal(SIG_BLOCK); }

// Runs before the shared libraries' initialisers: LibTorch's take long, and may start threads.
[[gnu::section(".preinit_array"), gnu::used]] void (*const kBlockEarly)() = BlockStopSignal;

void WatchStartUp(const std::stop_token& over) {
  while (!StopRequested()) {
    if (!Sleep(over, kPollInterval)) return;
  }
  if (!Sleep(over, kPatience)) return;
  std::fputs("stopped while loading, or waiting for the other ranks\n", stderr);
  std::_Exit(static_cast<int>(ExitCode::kStopped));
}

}  // namespace

bool Sleep(const std::stop_token& token, std::chrono::milliseconds duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, token, duration, [] { return false; });
  return !token.stop_requested();
}

bool StopRequested() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1;
}

void DieOnStopSignal() { MaskStopSignal(SIG_UNBLOCK); }

StartUpWatchdog::StartUpWatchdog() : thread_(WatchStartUp) {}

}  // namespace muster

#include "common/os/signals.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <cerrno>
#include <csignal>

namespace muster {

SignalQueue::SignalQueue(std::initializer_list<int> signals) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) {
    struct sigaction inherited = {};
    ::sigaction(signal, nullptr, &inherited);
    // Shells ignore SIGINT for every background command, yet `kill -INT` should reach a daemon.
    if (signal != SIGHUP || inherited.sa_handler != SIG_IGN) ::sigaddset(&set, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  fd_ = Fd(::signalfd(-1, &set, SFD_CLOEXEC));
}

int SignalQueue::Take() {
  signalfd_siginfo info = {};
  const ssize_t size = TEMP_FAILURE_RETRY(::read(fd_.get(), &info, sizeof info));
  return size == sizeof info ? static_cast<int>(info.ssi_signo) : 0;
}

Wakeup::Wakeup() : fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Wakeup::Notify() { ::eventfd_write(fd_.get(), 1); }

void Wakeup::Clear() {
  eventfd_t ignored = 0;
  ::eventfd_read(fd_.get(), &ignored);
}

std::optional<int> WaitForAny(const std::vector<int>& fds, absl::Duration timeout) {
  std::vector<pollfd> polled;
  polled.reserve(fds.size());
  for (const int fd : fds) polled.push_back({.fd = fd, .events = POLLIN, .revents = 0});
  const timespec limit = absl::ToTimespec(std::max(timeout, absl::ZeroDuration()));
  const bool forever = timeout == absl::InfiniteDuration();
  TEMP_FAILURE_RETRY(::ppoll(polled.data(), polled.size(), forever ? nullptr : &limit, nullptr));
  for (const pollfd& entry : polled) {
    if (entry.revents != 0) return entry.fd;
  }
  return std::nullopt;
}

}  // namespace muster

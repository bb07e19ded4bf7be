#include "cli/terminal/interrupts.h"

#include <atomic>
#include <csignal>

namespace muster::cli {
namespace {

std::atomic<int> write_end = -1;

void Forward(int signal) {
  const int saved_errno = errno;
  const char number = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t written = ::write(write_end, &number, 1);
  errno = saved_errno;
}

}  // namespace

Interrupts::Interrupts() {
  int ends[2] = {-1, -1};
  if (::pipe2(ends, O_CLOEXEC) != 0) return;
  read_end_ = ends[0];
  write_end = ends[1];
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGINT, Forward);
  std::signal(SIGTERM, Forward);
  // Under nohup, a hang-up stays ignored.
  if (std::signal(SIGHUP, Forward) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
}

int Interrupts::Take() const {
  char number = 0;
  TEMP_FAILURE_RETRY(::read(read_end_, &number, 1));
  return number;
}

}  // namespace muster::cli

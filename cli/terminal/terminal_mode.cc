#include "cli/terminal/terminal_mode.h"

#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <iterator>

namespace muster::cli {
namespace {

constexpr int kSignals[] = {SIGABRT, SIGALRM, SIGBUS,  SIGCONT, SIGHUP,  SIGINT,
                            SIGPIPE, SIGQUIT, SIGSEGV, SIGTERM, SIGUSR1, SIGUSR2};

termios usual;
termios changed;
int when = TCSANOW;
void (*earlier_handlers[std::size(kSignals)])(int);

void OnSignal(int signal) {
  if (signal == SIGCONT) {  // The shell has put its own mode back meanwhile.
    const int saved_errno = errno;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &changed);
    errno = saved_errno;
    return;
  }
  ::tcsetattr(STDIN_FILENO, when, &usual);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

TerminalMode::TerminalMode(Kind kind) {
  ::tcgetattr(STDIN_FILENO, &usual);
  changed = usual;
  if (kind == Kind::kRaw) {
    ::cfmakeraw(&changed);
  } else {
    changed.c_lflag = (changed.c_lflag & ~ECHO) | ICANON | ECHONL;
  }
  when = kind == Kind::kRaw ? TCSANOW : TCSAFLUSH;
  for (size_t i = 0; i < std::size(kSignals); ++i) {
    earlier_handlers[i] = std::signal(kSignals[i], OnSignal);
    if (earlier_handlers[i] == SIG_IGN) std::signal(kSignals[i], SIG_IGN);
  }
  ::tcsetattr(STDIN_FILENO, TCSANOW, &changed);
}

TerminalMode::~TerminalMode() {
  ::tcsetattr(STDIN_FILENO, when, &usual);
  for (size_t i = 0; i < std::size(kSignals); ++i) std::signal(kSignals[i], earlier_handlers[i]);
}

}  // namespace muster::cli

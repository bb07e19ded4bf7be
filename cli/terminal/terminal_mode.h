#pragma once

namespace muster::cli {

// Changes how the terminal on stdin takes input, until it is destroyed or a signal ends the
// process. Make one at a time.
class TerminalMode {
 public:
  enum class Kind {
    kRaw,       // Every key passes as it is, Ctrl-C too.
    kUnechoed,  // Lines as usual, but unseen. What is left unread does not reach the shell.
  };

  explicit TerminalMode(Kind kind);
  TerminalMode(const TerminalMode&) = delete;
  TerminalMode& operator=(const TerminalMode&) = delete;
  ~TerminalMode();
};

}  // namespace muster::cli

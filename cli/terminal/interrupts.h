#pragma once

#include "common/os/process.h"

namespace muster::cli {

// From its making until the process ends, SIGINT, SIGTERM and SIGHUP become readable data, and a
// closed stdout is no longer fatal. Unlike a SignalQueue it can be made after threads have started,
// so Ctrl-C keeps its usual effect until there is a job to ask about. Make at most one.
class Interrupts {
 public:
  Interrupts();

  int fd() const { return read_end_; }
  // Blocks until a signal has arrived, and returns its number.
  int Take() const;

 private:
  int read_end_ = -1;
};

}  // namespace muster::cli

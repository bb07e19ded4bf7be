// The ways in which the trainer ends. Failures travel as exceptions, as LibTorch's own do.
#pragma once

#include <stdexcept>

namespace muster {

enum class ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kStopped = 143 };

// A fault in the options, the environment, the data or a checkpoint: trying again cannot help.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace muster

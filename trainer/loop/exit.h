// The ways in which the trainer ends. Failures travel as exceptions, as LibTorch's own do.
#pragma once

#include "common/training/input_error.h"

namespace muster {

enum class ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kStopped = 143 };

}  // namespace muster

// The training run.
#pragma once

#include "common/training/options.h"
#include "trainer/distributed/launch.h"

namespace muster {

// Failures travel as exceptions, as LibTorch's own do, until main turns them into these.
enum class ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kStopped = 143 };

// Runs one rank from start to end. Throws InputError for the user's mistakes.
ExitCode Train(const TrainerOptions& options, const Launch& launch);

}  // namespace muster

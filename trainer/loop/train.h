// The training run.
#pragma once

#include "common/training/options.h"
#include "trainer/distributed/launch.h"
#include "trainer/loop/exit.h"

namespace muster {

// Runs one rank from start to end. Throws InputError for the user's mistakes.
ExitCode Train(const TrainerOptions& options, const Launch& launch);

}  // namespace muster

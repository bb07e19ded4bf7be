// The trained model, in the files that transformers and PEFT load.
#pragma once

#include <string>

#include "trainer/loop/replica.h"

namespace muster {

// All ranks call it, and rank 0 writes. `base` is null for `tiny`.
void WriteModel(const std::string& folder, const TrainingRun& run, const Pretrained* base,
                Replica& replica, int rank);

}  // namespace muster

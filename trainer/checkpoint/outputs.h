// The trained model, in the files that transformers and PEFT load.
#pragma once

#include <string>

#include "trainer/loop/learner.h"

namespace muster {

// All ranks call it, and rank 0 writes. `base` is null for `tiny`.
void WriteModel(const std::string& folder, const Recipe& recipe, const Pretrained* base,
                Learner& learner, int rank);

}  // namespace muster

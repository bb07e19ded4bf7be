// The `tiny` model: a GPT over bytes, with pre-norm blocks, rotary positions and no biases.
#pragma once

#include <memory>

#include "common/training/options.h"
#include "trainer/model.h"

namespace muster {

// Its first weights depend on the seed, not on the device.
std::unique_ptr<Model> MakeTinyGpt(const TrainerOptions& options, c10::Device device);

}  // namespace muster

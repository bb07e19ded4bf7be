// The models that the trainer knows. The coordinator and the preflight read configs too, so only
// the code under layers/ may use LibTorch.
#pragma once

#include <string>
#include <string_view>

#include "common/training/model_config.h"
#include "common/training/options.h"

namespace muster {

// Throws InputError, which names the field, for anything that the trainer cannot follow exactly.
ModelConfig ParseModelConfig(std::string_view json);

// `tiny` takes its shape from the options, and writes a config.json of its own.
ModelConfig TinyModelConfig(const TrainerOptions& options);
std::string TinyConfigText(const TrainerOptions& options);

}  // namespace muster

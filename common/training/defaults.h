// What the options leave open until the model and the data are known.
#pragma once

#include <cstdint>

#include "common/training/model_config.h"
#include "common/training/options.h"

namespace muster {

// Gives the options that were not set the defaults that suit the model, and resolves
// `lora_targets`. The memory plan and the dataset take the result.
// Throws InputError if the options ask for what the model lacks.
TrainerOptions ResolveOptions(TrainerOptions options, const ModelConfig& config);

// The length of the run. Throws InputError if the warm-up outlasts it, or if it is too long.
int64_t TotalSteps(const TrainerOptions& options, int64_t rows_per_epoch);

}  // namespace muster

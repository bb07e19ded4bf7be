// What is particular to `tiny`: a GPT over bytes, with rotary positions and no biases.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/training/model_config.h"
#include "common/training/options.h"

namespace muster {

class Transformer;

std::vector<float> TinyFrequencies(int64_t head_size);

// The contents of config.json.
std::string TinyConfigText(const TrainerOptions& options);

// The bytes that the model writes after `prompt`, which is not empty.
std::string SampleText(const Transformer& model, std::vector<int64_t> prompt, uint64_t seed);

}  // namespace muster

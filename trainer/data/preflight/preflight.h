// Checks a trainer's job where it is submitted, as far as that takes only seconds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/training/options.h"

namespace muster {

struct Findings {
  std::string model_config;  // Empty for `tiny`, and if the model cannot be seen from here.
  std::string repository;
  int64_t steps = 0;  // 0: unknown.
  bool steps_estimated = false;
  std::vector<std::string> notes;
};

// What cannot be checked here becomes a note. Throws InputError for what would fail on a node too.
Findings Preflight(TrainerOptions options);

}  // namespace muster

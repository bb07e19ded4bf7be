#pragma once

#include <cstdint>
#include <optional>

namespace muster {

// The trainer's `checkpoint_every`.
struct CheckpointInterval {
  std::optional<int64_t> steps = {};  // Takes the place of `seconds`.
  double seconds = 0;
};

}  // namespace muster

// Dynamic loss scaling, which keeps small fp16 gradients from rounding to zero, and the verdict on
// when steps that are not finite have gone on for too long, in any precision.
#pragma once

#include <cstdint>

#include "common/precision/precision.h"

namespace muster {

// Ranks that feed it the same outcomes hold the same state.
class LossScaler {
 public:
  struct State {
    double fp16_scale = 65536;  // Kept as it is while the run is in another precision.
    int64_t steps_at_scale = 0;
    int64_t skipped_steps = 0;
    int64_t skipped_in_a_row = 0;
  };

  static constexpr int64_t kStepsBeforeGrowth = 2000;
  static constexpr int64_t kMostSkippedInARow = 10;

  LossScaler(Precision precision, State state);

  // Records a step that was applied, or one that was skipped as its gradient was not finite.
  void Update(bool applied);

  // Whether skipping more steps is pointless.
  bool Collapsed() const;

  double scale() const { return scaling_ ? state_.fp16_scale : 1; }
  const State& state() const { return state_; }

 private:
  bool scaling_;
  State state_;
};

}  // namespace muster

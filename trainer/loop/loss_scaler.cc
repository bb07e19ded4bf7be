#include "trainer/loop/loss_scaler.h"

#include <algorithm>

namespace muster {
namespace {

constexpr double kLargestScale = 0x1p32;

}  // namespace

LossScaler::LossScaler(Precision precision, State state)
    : scaling_(precision == Precision::kFp16), state_(state) {}

void LossScaler::Update(bool applied) {
  state_.skipped_steps += applied ? 0 : 1;
  state_.skipped_in_a_row = applied ? 0 : state_.skipped_in_a_row + 1;
  if (!scaling_) return;
  if (applied && ++state_.steps_at_scale < kStepsBeforeGrowth) return;
  state_.fp16_scale = std::min(state_.fp16_scale * (applied ? 2 : 0.5), kLargestScale);
  state_.steps_at_scale = 0;
}

bool LossScaler::Collapsed() const {
  return scaling_ ? state_.fp16_scale < 1 : state_.skipped_in_a_row >= kMostSkippedInARow;
}

}  // namespace muster

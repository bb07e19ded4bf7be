#include "trainer/loop/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/training/defaults.h"

namespace muster {
namespace {

constexpr int64_t kMostDefaultWarmupSteps = 1000;
constexpr double kFinalShareOfPeak = 0.1;

}  // namespace

double Schedule::LearningRate(int64_t step) const {
  if (step <= warmup_steps) return peak_learning_rate * step / warmup_steps;
  const double progress = static_cast<double>(step - warmup_steps) / (total_steps - warmup_steps);
  const double cosine = (1 + std::cos(std::numbers::pi * progress)) / 2;
  return peak_learning_rate * std::lerp(kFinalShareOfPeak, 1.0, cosine);
}

Schedule MakeSchedule(const TrainerOptions& options, int64_t rows_per_epoch) {
  const int64_t steps = TotalSteps(options, rows_per_epoch);
  return {
      .total_steps = steps,
      .warmup_steps = options.warmup_steps.value_or(std::min(steps / 10, kMostDefaultWarmupSteps)),
      .peak_learning_rate = options.learning_rate,
  };
}

bool IsMilestone(int64_t step, int64_t total_steps, int64_t milestones) {
  return step * milestones / total_steps != (step - 1) * milestones / total_steps;
}

std::vector<Rows> MicroBatches(Rows rows, int rank, int world_size, int64_t micro_batch_size) {
  int64_t next = rows.first + rows.count * rank / world_size;
  const int64_t end = rows.first + rows.count * (rank + 1) / world_size;
  std::vector<Rows> pieces;
  do {
    pieces.push_back({.first = next, .count = std::min(micro_batch_size, end - next)});
    next += micro_batch_size;
  } while (next < end);
  return pieces;
}

}  // namespace muster

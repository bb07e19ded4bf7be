// How long a run is, how fast it learns at each step, and which rank takes which sequences.
#pragma once

#include <cstdint>
#include <vector>

#include "common/training/options.h"
#include "trainer/data/dataset/dataset.h"

namespace muster {

struct Schedule {
  int64_t total_steps = 0;
  int64_t warmup_steps = 0;
  double peak_learning_rate = 0;

  // A linear warm-up, then a cosine down to a tenth of the peak. Steps count from 1.
  double LearningRate(int64_t step) const;
};

// Fills in what the options leave open. Throws InputError if the warm-up outlasts the run.
Schedule MakeSchedule(const TrainerOptions& options, int64_t rows_per_epoch);

// True at `milestones` evenly spread steps, the last among them; or at every step of a shorter run.
bool IsMilestone(int64_t step, int64_t total_steps, int64_t milestones);

// One rank's share of `rows`, in pieces of at most `micro_batch_size`. Shares differ by at most one
// row, and a rank that is left with none gets one empty piece.
std::vector<Rows> MicroBatches(Rows rows, int rank, int world_size, int64_t micro_batch_size);

}  // namespace muster

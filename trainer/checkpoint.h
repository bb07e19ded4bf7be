// A checkpoint is a folder `step-N` that holds state.json and one file of tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/training/options.h"
#include "trainer/loss_scaler.h"
#include "trainer/schedule.h"

namespace muster {

// All that a run must remember besides its tensors. The step fixes the position in the data.
struct TrainingState {
  int64_t step = 0;  // Steps done.
  std::optional<double> initial_validation_loss = {};
  LossScaler::State scaler = {};
};

// What makes two runs the same run, as JSON. It leaves out what may change on resuming: ranks,
// precision, micro-batches, how often to save, and the data's path.
std::string RunIdentity(const TrainerOptions& options, const Schedule& schedule,
                        std::string_view text);

// Writes `parent`/step-N, whole or not at all, deletes all but the two checkpoints before it, and
// returns its name. `write_tensors` is given the path of a file to write durably.
std::string SaveCheckpoint(const std::string& parent, const std::string& identity,
                           const TrainingState& state,
                           const std::function<void(const std::string&)>& write_tensors);

// Throws InputError if the checkpoint is damaged, or names the field in which its run differs.
TrainingState ReadCheckpointState(const std::string& checkpoint, const std::string& identity);

std::string CheckpointTensorsPath(const std::string& checkpoint);

}  // namespace muster

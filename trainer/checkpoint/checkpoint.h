// A checkpoint is a folder `step-N` that holds state.json, one file of tensors, and their sums.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "trainer/loop/loss_scaler.h"

namespace muster {

// All that a run must remember besides its tensors. The step fixes the learning rate, the position
// in the data and every random choice.
struct TrainingState {
  int64_t step = 0;  // Steps done.
  std::optional<double> initial_validation_loss = {};
  LossScaler::State scaler = {};
};

struct Checkpoint {
  std::string tensors_path;
  TrainingState state;
};

// Gives the file of tensors piece by piece, and then nothing.
using TensorBytes = std::function<std::optional<std::string_view>()>;

// Writes `parent`/step-N, whole or not at all, keeps the `keep` checkpoints that end with it, and
// returns its name.
std::string SaveCheckpoint(const std::string& parent, const std::string& identity,
                           const TrainingState& state, int64_t keep, const TensorBytes& next_bytes);

// The same for a rank that cannot know whether another is saving there too. It keeps all others.
std::string SaveCheckpointAlone(const std::string& parent, const std::string& identity,
                                const TrainingState& state, int rank,
                                const TensorBytes& next_bytes);

// Keeps the `keep` checkpoints that end with `step`'s.
void DiscardOlderCheckpoints(const std::string& parent, int64_t step, int64_t keep);
// Removes what ranks that were killed in SaveCheckpointAlone have left.
void DiscardAbandonedSaves(const std::string& parent);

// The commit of `repository` that the run which wrote `path` began with; empty if there is none.
std::string SavedCommit(const std::string& path, const std::string& repository);

// The checkpoint at `path`, or else the newest sound one before it in the same folder, up to
// `latest_step`. `warn` hears of each damaged one. Throws InputError if none is sound, or names the
// field in which its run differs from `identity`.
Checkpoint FindCheckpoint(const std::string& path, const std::string& identity, int64_t latest_step,
                          const std::function<void(const std::string&)>& warn);

}  // namespace muster

// Which tensors a model has, under the names that transformers and PEFT give them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/training/model_config.h"
#include "common/training/options.h"

namespace muster {

struct TensorSpec {
  int64_t size() const;

  std::string name;
  std::vector<int64_t> shape;  // Of a linear layer: outputs, inputs.
  int64_t block = -1;          // -1 before the first block, and `layers` after the last.
  bool is_linear = false;      // The matrix of a block's linear layer.
  bool ends_branch = false;    // Its result is added to the residual stream.
  bool transposed = false;     // Model files hold it as inputs by outputs.
};

// Of LoRA's matrix 'A' or 'B' for a linear layer.
std::string AdapterName(const std::string& module, char matrix);

// Each list is ordered by `block`.
std::vector<TensorSpec> BaseTensors(const ModelConfig& config);
std::vector<TensorSpec> TrainedTensors(const ModelConfig& config, const TrainerOptions& options);

}  // namespace muster

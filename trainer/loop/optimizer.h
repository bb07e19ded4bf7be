// AdamW on LibTorch's fused kernel. It holds the fp32 weights and both moments: all of them or this
// rank's share, on the device or on the host.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <vector>

#include "common/training/memory_plan.h"
#include "trainer/distributed/process_group.h"
#include "trainer/models/layers/weights.h"

namespace muster {

// A part of the flat buffers.
struct Span {
  at::Tensor Of(const at::Tensor& flat) const { return flat.slice(0, first, end); }
  Span Within(Span other) const;  // The overlap, counted from the start of `other`.

  int64_t first = 0;
  int64_t end = 0;
};

// One of `ranks` nearly equal parts of the trained tensors.
Span ShareOf(const Weights& weights, int rank, int ranks);

class Optimizer {
 public:
  enum State { kWeights, kMean, kMeanSquare };

  // Only matrices decay. `weights` and `group` must outlive this object.
  Optimizer(const Weights& weights, ProcessGroup& group, double weight_decay,
            const MemorySettings& settings, int64_t updates_done);

  // Loading kWeights sets the model's values too.
  void Load(State state, const TensorReader& read);

  // A copy of one tensor's state, on rank 0's host; undefined on other ranks. All ranks call it,
  // between steps.
  at::Tensor Collect(State state, const Weights::Trained& tensor);

  // The same for any one rank, unless it is sharded.
  at::Tensor Copy(State state, const Weights::Trained& tensor) const;
  bool is_sharded() const { return sharded_; }

  // Starts to shard or to offload; neither can be undone.
  void Shrink(const MemorySettings& settings);

  // Applies the gradients over `divisor` unless `skip` is 1, and zeroes them. Both are fp32 scalars
  // on the device, so the host need not know them. All ranks call it.
  void Update(double learning_rate, const at::Tensor& divisor, const at::Tensor& skip);

 private:
  struct ParameterGroup {
    std::vector<at::Tensor> weights, gradients, means, mean_squares;
  };

  void Place(const MemorySettings& settings);
  void MakeViews();
  bool UpdatesInPlace() const;
  c10::Device home() const { return offloaded_ ? c10::kCPU : weights_.values().device(); }

  const Weights& weights_;
  ProcessGroup& group_;
  double weight_decay_;
  bool sharded_ = false;
  bool offloaded_ = false;
  Span mine_;
  std::array<at::Tensor, 3> state_;  // Each covers `mine_`, as does the next.
  at::Tensor gradients_;
  at::Tensor updates_;
  ParameterGroup matrices_, vectors_;
};

}  // namespace muster

// One rank's model and optimizer: what a step computes, and how it recovers from lack of memory.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <vector>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/writer.h"
#include "trainer/distributed/gradient_reducer.h"
#include "trainer/distributed/process_group.h"
#include "trainer/distributed/work_timer.h"
#include "trainer/loop/device.h"
#include "trainer/loop/memory_budget.h"
#include "trainer/loop/optimizer.h"
#include "trainer/loop/training_run.h"
#include "trainer/models/layers/pretrained.h"
#include "trainer/models/layers/transformer.h"

namespace muster {

// What any one rank may ask for, and all then do.
struct Requests {
  bool stop = false;
  bool checkpoint = false;
};

// The same on every rank, but for the time.
struct StepOutcome {
  int64_t tokens = 0;
  double loss = 0;
  double gradient_norm = 0;  // Unscaled.
  bool applied = false;      // Else the loss or the gradient was not finite.
  Requests requests = {};
  double work_seconds = 0;  // For this rank's data and gradients, without waiting for others.
};

// Every rank must make the same calls in the same order.
class Replica {
 public:
  // `base` is null for `tiny`. The arguments must outlive this object.
  Replica(const TrainingRun& run, const Pretrained* base, const Device& device, ProcessGroup& group,
          MemoryBudget& budget);

  // Makes the optimizer, and gives the trained tensors their first values or the checkpoint's.
  void Start(const std::optional<Checkpoint>& checkpoint);

  // `requests` is asked as late as can be. `updated` is called in one hold with the update.
  using Updated = std::function<void(const StepOutcome&)>;
  StepOutcome Step(int64_t step, double loss_scale, const std::function<Requests()>& requests,
                   const Updated& updated = {});

  // The mean over the held-out targets, if there are any.
  std::optional<double> ValidationLoss();

  // Rank 0 adds a checkpoint's file of tensors to `writer`.
  void SaveTensors(CheckpointWriter& writer);

  // For any thread: the optimizer's tensors stay as they are for as long as this is held.
  std::unique_lock<std::mutex> Hold() { return std::unique_lock(mutex_); }
  // The file of tensors from this rank alone, to be read in one hold. The optimizer must not be
  // sharded. Reading throws at a value that is not finite.
  TensorBytes OwnTensors() const;

  const Weights& weights() const { return weights_; }
  const Transformer& model() const { return model_; }
  Optimizer& optimizer() { return *optimizer_; }

 private:
  struct StepData {
    int64_t step = 0;
    Dataset::Counts counts = {};  // Of all ranks.
    std::vector<Rows> rows = {};
    std::vector<Batch> batches = {};
  };

  StepData Fetch(int64_t step, int64_t micro_batch_size) const;
  StepData TakeData(int64_t step);
  at::Tensor ComputeGradients(const StepData& data, double loss_scale);
  std::optional<StepOutcome> TryStep(const StepData& data, double loss_scale,
                                     const std::function<Requests()>& requests,
                                     const Updated& updated);
  void StepDown();
  std::string TensorsHeader() const;

  const TrainingRun& run_;
  const Pretrained* base_;
  c10::Device device_;
  ProcessGroup& group_;
  MemoryBudget& budget_;
  Weights weights_;
  Transformer model_;
  GradientReducer reducer_;
  WorkTimer work_timer_;
  std::mutex mutex_;
  std::optional<Optimizer> optimizer_;
  std::future<StepData> next_data_;
};

}  // namespace muster

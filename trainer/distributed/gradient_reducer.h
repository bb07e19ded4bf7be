// Sums the gradients over the ranks, bucket by bucket while the backward pass still runs.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <functional>

#include "trainer/distributed/process_group.h"
#include "trainer/models/layers/weights.h"

namespace muster {

// The buckets are the same whenever they are reported, so a rank whose pass broke off can still
// keep in step with the others by calling Finish.
class GradientReducer {
 public:
  // Gradients travel in the weights' precision. `group` must outlive this object.
  GradientReducer(const Weights& weights, ProcessGroup& group);

  // The gradients from `offset` on are complete.
  void SendFrom(int64_t offset);

  // Sends the rest. Work that is queued after this sees the sums.
  void Finish();

 private:
  struct Bucket {
    at::Tensor gradients, travelling;
    std::function<void()> wait;
  };

  void ReceiveOldest();

  ProcessGroup& group_;
  at::Tensor gradients_;
  at::Tensor staging_;  // A row for each 16-bit bucket that may be under way; undefined in fp32.
  int64_t unsent_;
  int64_t buckets_sent_ = 0;
  std::deque<Bucket> under_way_;
};

}  // namespace muster

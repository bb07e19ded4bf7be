#include "trainer/distributed/gradient_reducer.h"

#include <algorithm>

namespace muster {
namespace {

constexpr int64_t kBucketValues = 1 << 22;
constexpr int64_t kShareUnderWay = 16;  // A block or two of any model.

}  // namespace

GradientReducer::GradientReducer(const Weights& weights, ProcessGroup& group)
    : group_(group), gradients_(weights.gradients()), unsent_(gradients_.numel()) {
  if (group.size() == 1 || weights.values().scalar_type() == at::kFloat) return;
  staging_ = weights.values().new_empty(
      {2 + unsent_ / kShareUnderWay / kBucketValues, std::min(unsent_, kBucketValues)});
}

void GradientReducer::SendFrom(int64_t offset) {
  while (group_.size() > 1 && unsent_ > 0) {
    const int64_t first = std::max<int64_t>(unsent_ - kBucketValues, 0);
    if (first < offset) return;
    const at::Tensor gradients = gradients_.slice(0, first, unsent_);
    at::Tensor travelling = gradients;
    if (staging_.defined()) {
      if (std::ssize(under_way_) == staging_.size(0)) ReceiveOldest();
      travelling = staging_[buckets_sent_ % staging_.size(0)].narrow(0, 0, gradients.numel());
      travelling.copy_(gradients);
    }
    under_way_.push_back({gradients, travelling, group_.StartAllReduce(travelling)});
    ++buckets_sent_;
    unsent_ = first;
  }
}

void GradientReducer::Finish() {
  SendFrom(0);
  while (!under_way_.empty()) ReceiveOldest();
  unsent_ = gradients_.numel();
}

void GradientReducer::ReceiveOldest() {
  const Bucket& bucket = under_way_.front();
  bucket.wait();
  if (staging_.defined()) bucket.gradients.copy_(bucket.travelling);
  under_way_.pop_front();
}

}  // namespace muster

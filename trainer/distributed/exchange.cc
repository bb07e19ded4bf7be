#include "trainer/distributed/exchange.h"

#include <algorithm>

namespace muster {
namespace {

constexpr int64_t kBucketValues = 1 << 22;
constexpr int64_t kShareUnderWay = 16;  // A block or two of any model.

}  // namespace

GradientExchange::GradientExchange(const Weights& weights, Gang& gang)
    : gang_(gang), gradients_(weights.gradients()), unsent_(gradients_.numel()) {
  if (gang.size() == 1 || weights.values().scalar_type() == at::kFloat) return;
  staging_ = weights.values().new_empty(
      {2 + unsent_ / kShareUnderWay / kBucketValues, std::min(unsent_, kBucketValues)});
}

void GradientExchange::SendFrom(int64_t offset) {
  while (gang_.size() > 1 && unsent_ > 0) {
    const int64_t first = std::max<int64_t>(unsent_ - kBucketValues, 0);
    if (first < offset) return;
    const at::Tensor gradients = gradients_.slice(0, first, unsent_);
    at::Tensor travelling = gradients;
    if (staging_.defined()) {
      if (std::ssize(under_way_) == staging_.size(0)) ReceiveOldest();
      travelling = staging_[buckets_sent_ % staging_.size(0)].narrow(0, 0, gradients.numel());
      travelling.copy_(gradients);
    }
    under_way_.push_back({gradients, travelling, gang_.StartSum(travelling)});
    ++buckets_sent_;
    unsent_ = first;
  }
}

void GradientExchange::Finish() {
  SendFrom(0);
  while (!under_way_.empty()) ReceiveOldest();
  unsent_ = gradients_.numel();
}

void GradientExchange::ReceiveOldest() {
  const Bucket& bucket = under_way_.front();
  bucket.wait();
  if (staging_.defined()) bucket.gradients.copy_(bucket.travelling);
  under_way_.pop_front();
}

}  // namespace muster

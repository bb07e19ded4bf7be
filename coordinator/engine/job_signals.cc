#include "coordinator/engine/job_signals.h"

namespace muster {

JobSignals::Subscription::Subscription(JobSignals& signals, const std::string& job_id, Topic topic)
    : signals_(signals), topic_(topic) {
  const absl::MutexLock lock(signals_.mutex_);
  entry_ = signals_.subscriptions_.emplace(job_id, this);
}

JobSignals::Subscription::~Subscription() {
  const absl::MutexLock lock(signals_.mutex_);
  signals_.subscriptions_.erase(entry_);
}

bool JobSignals::Subscription::Wait(absl::Duration timeout) {
  const absl::MutexLock lock(signals_.mutex_);
  if (!changed_ && !signals_.closed_) wake_.WaitWithTimeout(&signals_.mutex_, timeout);
  changed_ = false;
  return !signals_.closed_;
}

void JobSignals::Notify(const std::string& job_id, bool only_logs) {
  const absl::MutexLock lock(mutex_);
  for (auto [entry, end] = subscriptions_.equal_range(job_id); entry != end; ++entry) {
    Subscription& subscription = *entry->second;
    if (only_logs && subscription.topic_ == Topic::kState) continue;
    subscription.changed_ = true;
    subscription.wake_.Signal();
  }
}

void JobSignals::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
  for (const auto& [job_id, subscription] : subscriptions_) subscription->wake_.Signal();
}

}  // namespace muster

#include "agent/buckets/program/workers.h"

#include "common/text/units.h"

namespace muster::buckets {
namespace {

constexpr int64_t kMostHeldBytes = 256 * kMiB;

}  // namespace

Workers::~Workers() {
  {
    const absl::MutexLock lock(mutex_);
    is_closing_ = true;
  }
  for (std::thread& thread : threads_) thread.join();
}

absl::Status Workers::Add(int64_t bytes, std::function<absl::Status()> task) {
  const auto has_room = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !failure_.ok() || unfinished_ == 0 ||
           (unfinished_ < kThreads && held_bytes_ + bytes <= kMostHeldBytes);
  };
  const absl::MutexLock lock(mutex_, absl::Condition(&has_room));
  if (!failure_.ok()) return failure_;
  held_bytes_ += bytes;
  waiting_.push_back({bytes, std::move(task)});
  if (++unfinished_ > threads_.size()) threads_.emplace_back([this] { Work(); });
  return absl::OkStatus();
}

void Workers::Work() {
  const auto has_work = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return is_closing_ || !waiting_.empty();
  };
  for (;;) {
    Task task;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
      if (waiting_.empty()) return;
      task = std::move(waiting_.front());
      waiting_.pop_front();
    }
    const absl::Status status = HasFailed() ? absl::OkStatus() : task.run();
    task.run = nullptr;
    const absl::MutexLock lock(mutex_);
    failure_.Update(status);
    held_bytes_ -= task.bytes;
    --unfinished_;
  }
}

absl::Status Workers::Finish() {
  const auto is_idle = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return unfinished_ == 0; };
  const absl::MutexLock lock(mutex_, absl::Condition(&is_idle));
  return absl::IsCancelled(failure_) ? failure_ : std::exchange(failure_, absl::OkStatus());
}

void Workers::Cancel() {
  const absl::MutexLock lock(mutex_);
  failure_ = absl::CancelledError();
}

bool Workers::HasFailed() const {
  const absl::MutexLock lock(mutex_);
  return !failure_.ok();
}

bool Workers::Sleep(absl::Duration duration) const {
  const auto has_failed = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !failure_.ok(); };
  const absl::MutexLock lock(mutex_);
  return !mutex_.AwaitWithTimeout(absl::Condition(&has_failed), duration);
}

bool Workers::AwaitTurn(const int64_t& next, int64_t own) const {
  const auto is_due = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return next == own || !failure_.ok();
  };
  const absl::MutexLock lock(mutex_, absl::Condition(&is_due));
  return failure_.ok();
}

void Workers::EndTurn(int64_t& next) {
  const absl::MutexLock lock(mutex_);
  ++next;
}

}  // namespace muster::buckets

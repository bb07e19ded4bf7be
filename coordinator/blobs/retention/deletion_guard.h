#pragma once

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "coordinator/engine/engine.h"

namespace muster {

// Says whether the collector's current round may go on, and may delete. Thread-safe.
class DeletionGuard {
 public:
  // Nothing is deleted from the end of its constructor to its destructor.
  class Pause {
   public:
    explicit Pause(DeletionGuard& guard) : guard_(guard) {
      const absl::MutexLock lock(guard_.mutex_);
      ++guard_.pauses_;
      guard_.was_paused_ = true;
    }
    Pause(const Pause&) = delete;
    ~Pause() {
      const absl::MutexLock lock(guard_.mutex_);
      --guard_.pauses_;
    }

   private:
    DeletionGuard& guard_;
  };

  // `engine` must outlive this object.
  explicit DeletionGuard(const Engine& engine) : engine_(engine) {}

  // Returns whether there has been a pause since the last round began.
  bool BeginRound() {
    const absl::MutexLock lock(mutex_);
    return std::exchange(was_paused_, pauses_ > 0);
  }
  // Then what the round has seen may be void, since a restore brings jobs back.
  bool WasPaused() const {
    const absl::MutexLock lock(mutex_);
    return was_paused_;
  }
  bool GoesOn() const { return !stopping_.HasBeenNotified() && !WasPaused(); }
  // Calls `remove`, unless another coordinator may lead or this round has met a pause.
  void Delete(absl::FunctionRef<void()> remove) const {
    const absl::MutexLock lock(mutex_);
    if (!was_paused_ && engine_.CheckLeading().ok()) remove();
  }

  absl::Notification& stopping() { return stopping_; }

 private:
  const Engine& engine_;
  absl::Notification stopping_;
  mutable absl::Mutex mutex_;
  int pauses_ ABSL_GUARDED_BY(mutex_) = 0;
  bool was_paused_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace muster

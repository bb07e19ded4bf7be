#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace muster::buckets {

// Runs requests side by side, and begins them in the order given. None begins after a failure.
// Thread-safe, but only one thread may add or finish.
class Workers {
 public:
  // Each mostly waits for the network, so their number does not go by the cores.
  static constexpr size_t kThreads = 32;

  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  // Waits until a thread is free, and memory for the `bytes` that the task holds.
  absl::Status Add(int64_t bytes, std::function<absl::Status()> task);
  // Waits for all tasks, and returns the first failure, which is then forgotten.
  absl::Status Finish();
  // A failure that is never forgotten.
  void Cancel();

  // For the tasks.
  bool HasFailed() const;
  // Both return false, at once, after a failure.
  bool Sleep(absl::Duration duration) const;
  bool AwaitTurn(const int64_t& next, int64_t own) const;
  // `next` is only used through these two.
  void EndTurn(int64_t& next);

 private:
  struct Task {
    int64_t bytes = 0;
    std::function<absl::Status()> run;
  };

  void Work();

  mutable absl::Mutex mutex_;
  std::deque<Task> waiting_ ABSL_GUARDED_BY(mutex_);
  size_t unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace muster::buckets

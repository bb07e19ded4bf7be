#include "common/os/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/os/path_jail.h"

namespace muster {

absl::Status ParallelFor(size_t count, absl::FunctionRef<absl::Status(size_t)> work,
                         size_t most_threads) {
  if (count <= 1) return count == 1 ? work(0) : absl::OkStatus();
  std::atomic<size_t> next = 0;
  absl::Mutex mutex;
  absl::Status first_failure;
  const auto take_turns = [&, jail = CurrentJail()] {
    const ScopedJail jailed(jail);
    for (size_t i = next++; i < count; i = next++) {
      const absl::Status status = work(i);
      if (status.ok()) continue;
      next = count;
      const absl::MutexLock lock(mutex);
      first_failure.Update(status);
    }
  };
  const size_t threads =
      std::min({count, most_threads, size_t{std::thread::hardware_concurrency()}});
  std::vector<std::jthread> others;
  try {
    while (others.size() + 1 < threads) others.emplace_back(take_turns);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  take_turns();
  others.clear();
  return first_failure;
}

}  // namespace muster

// Tasks that mostly wait for the network. Several run at once, and their results are taken in the
// order in which they began. For one thread. The destructor waits for those that still run.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <future>
#include <utility>

namespace muster {

template <typename Result>
class TaskWindow {
 public:
  // The bytes are those that the tasks hold in memory.
  TaskWindow(size_t most_tasks, int64_t most_bytes)
      : most_tasks_(most_tasks), most_bytes_(most_bytes) {}

  bool empty() const { return tasks_.empty(); }
  // An empty window has room for any task.
  bool HasRoomFor(int64_t bytes) const {
    return empty() || (tasks_.size() < most_tasks_ && bytes_ + bytes <= most_bytes_);
  }

  template <typename Task>
  void Start(int64_t bytes, Task task) {
    tasks_.emplace_back(std::async(std::launch::async, std::move(task)), bytes);
    bytes_ += bytes;
  }

  // These two are about the oldest task, and there must be one.
  bool EndsWithin(std::chrono::milliseconds time) const {
    return tasks_.front().first.wait_for(time) == std::future_status::ready;
  }
  Result Take() {
    auto [task, bytes] = std::move(tasks_.front());
    tasks_.pop_front();
    bytes_ -= bytes;
    return task.get();
  }

 private:
  const size_t most_tasks_;
  const int64_t most_bytes_;
  std::deque<std::pair<std::future<Result>, int64_t>> tasks_;
  int64_t bytes_ = 0;
};

}  // namespace muster

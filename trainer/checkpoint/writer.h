// Writes checkpoints on a thread of its own, while training goes on.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "trainer/checkpoint/checkpoint.h"

namespace muster {

// For one calling thread. A failure to write is thrown by a later Begin, Check or Wait.
class CheckpointWriter {
 public:
  struct Settings {
    std::string folder;
    std::string identity;
    int64_t keep = 1;
    int64_t most_waiting_bytes = 0;                 // Beyond this, Add waits for the disk.
    std::function<void(const std::string&)> saved;  // Gets the name, on the writer's thread.
  };

  explicit CheckpointWriter(Settings settings);
  // Finishes a checkpoint that has had its End, and abandons one that has not.
  ~CheckpointWriter();

  // First waits for the checkpoint before.
  void Begin(const TrainingState& state);
  // The next bytes of the file of tensors. `owner` keeps them as they are until they are written.
  void Add(std::string_view bytes, std::shared_ptr<const void> owner);
  void End();

  void Check();
  void Wait();

 private:
  enum class Phase { kAdding, kEnded, kAbandoned };
  struct Piece {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  void Write(const TrainingState& state);
  std::optional<Piece> Take();
  void LeaveAdding(Phase next);

  const Settings settings_;
  std::mutex mutex_;  // Guards the next three.
  Phase phase_ = Phase::kEnded;
  std::deque<Piece> waiting_;
  int64_t waiting_bytes_ = 0;
  std::condition_variable changed_;
  std::future<void> writing_;  // Last, as its destructor waits for the thread.
};

}  // namespace muster

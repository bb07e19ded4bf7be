// Saves the last whole step when the gang loses a rank. Every rank holds all of an unsharded run's
// state, so it takes no other. Two ranks stand ready, on two nodes if there are several.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "trainer/loop/replica.h"
#include "trainer/loop/reporter.h"

namespace muster {

// For the training's thread. It has one of its own, for when that waits in a collective that
// never ends. Every rank makes one; the arguments must outlive it.
class Rescuer {
 public:
  Rescuer(const Launch& launch, const std::string& identity, ProcessGroup& group, Replica& replica,
          const Reporter& reporter);

  // While the replica is held: its tensors now belong to `state`.
  void NoteStep(const TrainingState& state, bool is_finite);

  // For when a collective has failed. Returns once this rank's save, if any, is over.
  void Save();
  // Has no survivor's save used, from whichever rank.
  void Object(const std::string& why);
  // The run has ended in good order.
  void Retire();

 private:
  void Watch(const std::stop_token& over);
  void SaveOnce();

  const Launch& launch_;
  const std::string& identity_;
  ProcessGroup& group_;
  Replica& replica_;
  const Reporter& reporter_;
  bool is_keeper_ = false;
  std::atomic<bool> is_ready_ = false;
  std::atomic<bool> is_over_ = false;
  std::once_flag saved_;
  // Guarded by the replica's hold.
  TrainingState state_;
  bool is_finite_ = true;
  std::jthread watcher_;
};

}  // namespace muster

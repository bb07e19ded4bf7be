// The time by which things grow old. It does not follow the store's clock over a gap of more than a
// day, which may be a clock that is wrong, but catches up by running at twice the speed. Not
// thread-safe.
#pragma once

#include "common/os/files.h"
#include "coordinator/engine/engine.h"
#include "coordinator/store/state_mirror.h"

namespace muster {

class RetentionClock {
 public:
  // Call it before the term's first change. `file` keeps the time from one term to the next.
  RetentionClock(Engine& engine, fs::path file, StateMirror& mirror);

  // Never later than the store's clock.
  absl::StatusOr<absl::Time> Now();

 private:
  void Save();

  Engine& engine_;
  const fs::path file_;
  StateMirror& mirror_;
  absl::Time last_look_;  // By the engine's clock.
  absl::Time reached_;    // Never goes back, or a start in 1970 would stop all deletion.
  absl::Time saved_ = absl::InfinitePast();
};

}  // namespace muster

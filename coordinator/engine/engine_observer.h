#pragma once

#include "absl/time/time.h"
#include "coordinator/core/cluster.h"

namespace muster {

// Hears what the engine does, on its thread and under its lock, so no call may block.
class EngineObserver {
 public:
  virtual ~EngineObserver() = default;

  // `now` is the time that the batch's events were given, and `took` how long its commit took.
  virtual void Committed(const Cluster& cluster, const Effects& effects, absl::Time now,
                         absl::Duration took) = 0;
  // Whether the engine refuses changes from now on, because a commit has failed.
  virtual void SetStalled(bool is_stalled) = 0;
};

}  // namespace muster

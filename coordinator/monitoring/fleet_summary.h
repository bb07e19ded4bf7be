// The whole fleet in few bytes, shared by all who look at it. Thread-safe.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/engine/engine.h"
#include "muster/v1/dashboard.pb.h"

namespace muster {

class FleetSummary {
 public:
  // The letters of a FleetNode's `states`.
  enum GpuState : char {
    kFree = 'f',
    kBusy = 'b',
    kFaulty = 'x',
    kDrained = 'd',
    kUnavailable = 'u'
  };

  explicit FleetSummary(Engine& engine) : engine_(engine) {}

  // However many ask, this keeps the engine for at most a twentieth of the time.
  absl::StatusOr<std::shared_ptr<const v1::GetFleetResponse>> Get();

 private:
  Engine& engine_;
  absl::Mutex mutex_;
  std::shared_ptr<const v1::GetFleetResponse> last_ ABSL_GUARDED_BY(mutex_);
  absl::Time good_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace muster

#pragma once

#include <algorithm>

#include "common/os/steady_clock.h"

namespace muster {

// Spaces out work that goes over all ranks, so that it is not repeated for each of them.
class Throttle {
 public:
  explicit Throttle(absl::Duration least_pause) : least_pause_(least_pause) {}

  bool IsDue() const { return SteadyNow() >= due_; }

  // The longer it takes, the later it is due again.
  void Run(const auto& work) {
    const absl::Time start = SteadyNow();
    work();
    const absl::Time end = SteadyNow();
    due_ = end + std::clamp(kPausesPerWork * (end - start), least_pause_, kLongestPause);
  }

 private:
  static constexpr int kPausesPerWork = 10;
  static constexpr absl::Duration kLongestPause = absl::Seconds(5);

  const absl::Duration least_pause_;
  absl::Time due_ = absl::InfinitePast();
};

}  // namespace muster

#pragma once

#include <algorithm>
#include <random>

#include "absl/time/time.h"

namespace muster {

// The pauses between tries. S3 asks that they grow, and that they differ from one client to the
// next.
class Backoff {
 public:
  explicit Backoff(absl::Duration first, absl::Duration longest = absl::InfiniteDuration())
      : pause_(first), longest_(longest) {}

  absl::Duration Next() {
    std::random_device random;
    const absl::Duration pause = pause_ * std::uniform_real_distribution(0.5, 1.0)(random);
    pause_ = std::min(2 * pause_, longest_);
    return pause;
  }

 private:
  absl::Duration pause_;
  absl::Duration longest_;
};

}  // namespace muster

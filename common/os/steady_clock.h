#pragma once

#include <chrono>

#include "absl/time/time.h"

namespace muster {

// For deadlines and intervals: unlike absl::Now(), it never jumps. It is no date.
inline absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace muster

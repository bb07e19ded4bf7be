// What the coordinator's and the agent's --retention have in common.
#pragma once

#include <algorithm>

#include "absl/time/time.h"
#include "common/config/daemon_flags.h"

namespace muster {

inline constexpr absl::Duration kDefaultRetention = absl::Hours(30 * 24);

// `never` is an infinite duration.
inline config::DaemonFlag RetentionFlag(const std::string& what, absl::Duration& retention) {
  return {"retention", "DURATION", "How long " + what + " are kept, or `never` (default 30d)",
          [&retention](const config::Field& field) {
            retention = field.Is("never") ? absl::InfiniteDuration() : field.Duration();
            if (retention < absl::Seconds(1)) field.Fail("must be at least 1s, or `never`");
          }};
}

// The time from one search for what has expired to the next.
inline absl::Duration CollectionInterval(absl::Duration retention) {
  return std::min(retention / 4, absl::Hours(1));
}

}  // namespace muster

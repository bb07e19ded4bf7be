#pragma once

#include <algorithm>
#include <optional>

#include "absl/time/time.h"
#include "common/files/retention.h"

namespace muster {

struct Lifetimes {
  // Of jobs' logs and files. Without one, they go after kDefaultRetention only if room is short.
  std::optional<absl::Duration> retention;
  absl::Duration history;  // Of records.

  // For how long an ended job keeps its files whatever the room, and for how long at most.
  absl::Duration Least() const { return retention.value_or(kDefaultRetention); }
  absl::Duration Most() const { return retention.value_or(std::max(history, kDefaultRetention)); }
};

}  // namespace muster

#pragma once

#include <optional>
#include <string_view>

#include "absl/time/time.h"

namespace muster::cli {

// Reads how long ago, as in "7d", or a date from 1970 to 9999: "2025-03", "2025-03-01",
// "2025-03-01 14:00", or RFC 3339. Without an offset, a date is in `zone`.
std::optional<absl::Time> ParseMoment(std::string_view text, absl::Time now, absl::TimeZone zone);

}  // namespace muster::cli

// Sizes and durations as people write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace muster {

inline constexpr int64_t kKiB = int64_t{1} << 10;
inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr int64_t kGiB = int64_t{1} << 30;

// Reads "16GiB", "16 gb" or "1.5T". KB, MB, GB and TB are decimal; the other units are binary.
// A number needs a unit unless it is 0, because "memory: 16" is never meant as bytes.
std::optional<int64_t> ParseBytes(std::string_view text);

// "512 B", "1.5 MiB", "40 GiB".
std::string FormatBytes(int64_t bytes);

// Reads "90s", "1h30m" or "2d", and Slurm's H:M:S, D-H, D-H:M and D-H:M:S. A bare number is
// seconds. Never negative or infinite.
std::optional<absl::Duration> ParseDuration(std::string_view text);

// Why ParseDuration refuses `text`, in words that follow a field's name and call the text `shown`.
std::string ProblemWithDuration(std::string_view text, std::string_view shown);

// The two largest units: "45s", "3m07s", "2h05m", "3d04h".
std::string FormatElapsed(absl::Duration duration);

}  // namespace muster

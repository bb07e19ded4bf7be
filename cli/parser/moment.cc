#include "cli/parser/moment.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/text/units.h"

namespace muster::cli {

std::optional<absl::Time> ParseMoment(std::string_view text, absl::Time now, absl::TimeZone zone) {
  if (text == "now") return now;
  // A bare number is more likely a year, or days, than seconds.
  if (const std::optional<absl::Duration> ago = ParseDuration(text);
      ago && std::ranges::any_of(text, absl::ascii_isalpha)) {
    return std::max(now - *ago, absl::UnixEpoch());
  }
  for (const char* format :
       {"%Y-%m", "%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d%ET%H:%M", "%Y-%m-%d %H:%M:%E*S",
        "%Y-%m-%d%ET%H:%M:%E*S", "%Y-%m-%d %H:%M:%E*S%Ez", "%Y-%m-%d%ET%H:%M:%E*S%Ez"}) {
    absl::Time time;
    if (!absl::ParseTime(format, text, zone, &time, nullptr)) continue;
    const absl::civil_year_t year = absl::ToCivilYear(time, zone).year();
    if (year >= 1970 && year <= 9999) return std::max(time, absl::UnixEpoch());
  }
  return std::nullopt;
}

}  // namespace muster::cli

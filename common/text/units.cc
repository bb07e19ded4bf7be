#include "common/text/units.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster {
namespace {

std::string Folded(std::string_view text) {
  return absl::AsciiStrToLower(absl::StrReplaceAll(text, {{" ", ""}}));
}

// Takes a leading unsigned decimal number off `text`.
std::optional<double> ConsumeNumber(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  double number = 0;
  if (!absl::SimpleAtod(digits, &number) || !std::isfinite(number)) return std::nullopt;
  text.remove_prefix(digits.size());
  return number;
}

// The whole numbers between colons; none if there is anything else.
std::vector<int> ClockFields(std::string_view text) {
  std::vector<int> fields;
  for (const std::string_view digits : absl::StrSplit(text, ':')) {
    if (!std::ranges::all_of(digits, absl::ascii_isdigit) || digits.size() > 9 ||
        !absl::SimpleAtoi(digits, &fields.emplace_back())) {
      return {};
    }
  }
  return fields;
}

std::optional<absl::Duration> ParseSlurmTime(std::string_view text) {
  const size_t dash = text.find('-');
  const bool has_days = dash != std::string_view::npos;
  const std::vector<int> days = ClockFields(has_days ? text.substr(0, dash) : "0");
  std::vector<int> clock = ClockFields(has_days ? text.substr(dash + 1) : text);
  if (days.size() != 1 || clock.size() < (has_days ? 1U : 3U) || clock.size() > 3) {
    return std::nullopt;
  }
  clock.resize(3);
  constexpr int kInLargerUnit[] = {24, 60, 60};
  int64_t total = days.front();
  for (int i = 0; i < 3; ++i) {
    // 00:90:00 is meant, but 1:90:00 is a slip.
    if (total > 0 && clock[i] >= kInLargerUnit[i]) return std::nullopt;
    total = total * kInLargerUnit[i] + clock[i];
  }
  return absl::Seconds(total);
}

}  // namespace

std::optional<int64_t> ParseBytes(std::string_view text) {
  const std::string folded = Folded(text);
  std::string_view unit = folded;
  std::optional<double> bytes = ConsumeNumber(unit);
  if (!bytes) return std::nullopt;
  if (unit.empty()) return *bytes == 0 ? std::optional<int64_t>(0) : std::nullopt;
  if (unit != "b") {
    const size_t power = std::string_view("kmgtp").find(unit.front());
    const std::string_view suffix = unit.substr(1);
    const bool binary = suffix.empty() || suffix == "i" || suffix == "ib";
    if (power == std::string_view::npos || !(binary || suffix == "b")) return std::nullopt;
    *bytes *= std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
  }
  if (*bytes > 0x1p60) return std::nullopt;
  return std::llround(*bytes);
}

std::string FormatBytes(int64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto size = static_cast<double>(bytes);
  int unit = 0;
  while (size >= 1024) {
    size /= 1024;
    ++unit;
  }
  const std::string number = absl::StrFormat("%.1f", size);
  return absl::StrFormat("%s %s", absl::StripSuffix(number, ".0"), kUnits[unit]);
}

std::optional<absl::Duration> ParseDuration(std::string_view text) {
  if (const auto time = ParseSlurmTime(absl::StripAsciiWhitespace(text))) return time;
  const std::string folded = Folded(text);
  std::string_view rest = folded;
  absl::Duration total;
  do {
    const bool is_first = rest.size() == folded.size();
    const std::optional<double> number = ConsumeNumber(rest);
    if (!number || *number > 1e9) return std::nullopt;
    if (absl::ConsumePrefix(&rest, "ms")) {
      total += absl::Milliseconds(*number);
    } else if (absl::ConsumePrefix(&rest, "s") || (is_first && rest.empty())) {
      total += absl::Seconds(*number);
    } else if (absl::ConsumePrefix(&rest, "min") || absl::ConsumePrefix(&rest, "m")) {
      total += absl::Minutes(*number);
    } else if (absl::ConsumePrefix(&rest, "h")) {
      total += absl::Hours(*number);
    } else if (absl::ConsumePrefix(&rest, "d")) {
      total += absl::Hours(24 * *number);
    } else {
      return std::nullopt;
    }
  } while (!rest.empty());
  return total;
}

std::string ProblemWithDuration(std::string_view text, std::string_view shown) {
  // Slurm reads minutes and seconds; LSF, and most people, hours and minutes.
  if (const std::vector<int> two = ClockFields(absl::StripAsciiWhitespace(text)); two.size() == 2) {
    return absl::StrFormat(
        "is %s, which may be hours and minutes or minutes and seconds; write %dh%dm or %dm%ds",
        shown, two[0], two[1], two[0], two[1]);
  }
  return absl::StrCat("must be a duration such as 90s, 1h30m, 24:00:00 or 2-12:00:00, not ", shown);
}

std::string FormatElapsed(absl::Duration duration) {
  const int64_t seconds = std::max<int64_t>(0, absl::ToInt64Seconds(duration));
  const int64_t minutes = seconds / 60;
  const int64_t hours = minutes / 60;
  if (minutes == 0) return absl::StrFormat("%ds", seconds);
  if (hours == 0) return absl::StrFormat("%dm%02ds", minutes, seconds % 60);
  if (hours < 24) return absl::StrFormat("%dh%02dm", hours, minutes % 60);
  return absl::StrFormat("%dd%02dh", hours / 24, hours % 24);
}

}  // namespace muster

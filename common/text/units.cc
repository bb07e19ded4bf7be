#include "common/text/units.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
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

#include "common/requirements/version.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster::requirements {
namespace {

// Each Take function removes what it returns from the front of `rest`, and else leaves it alone.

std::optional<int64_t> TakeNumber(std::string_view& rest, std::string_view prefix = "") {
  std::string_view text = rest;
  if (!absl::ConsumePrefix(&text, prefix)) return std::nullopt;
  const size_t digits = std::ranges::find_if_not(text, absl::ascii_isdigit) - text.begin();
  int64_t number = 0;
  if (!absl::SimpleAtoi(text.substr(0, digits), &number)) return std::nullopt;
  rest = text.substr(digits);
  return number;
}

void SkipSeparator(std::string_view& rest) {
  if (rest.find_first_of("._-") == 0) rest.remove_prefix(1);
}

// A suffix such as ".post1", whose separators and number are optional.
std::optional<int64_t> TakeSuffix(std::string_view& rest,
                                  std::initializer_list<std::string_view> longest_first) {
  std::string_view text = rest;
  SkipSeparator(text);
  for (const std::string_view spelling : longest_first) {
    if (!absl::ConsumePrefix(&text, spelling)) continue;
    SkipSeparator(text);
    rest = text;
    return TakeNumber(rest).value_or(0);
  }
  return std::nullopt;
}

std::optional<std::pair<Version::Phase, int64_t>> TakePreRelease(std::string_view& rest) {
  using enum Version::Phase;
  if (const auto n = TakeSuffix(rest, {"alpha", "a"})) return {{kAlpha, *n}};
  if (const auto n = TakeSuffix(rest, {"beta", "b"})) return {{kBeta, *n}};
  if (const auto n = TakeSuffix(rest, {"preview", "pre", "rc", "c"})) return {{kCandidate, *n}};
  return std::nullopt;
}

bool IsNumber(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isdigit); }

// Numbers sort by value, and above words.
std::strong_ordering CompareLocalParts(const std::string& a, const std::string& b) {
  const auto key = [](std::string_view part) {
    return std::pair(IsNumber(part) ? part.size() : 0, part);
  };
  return key(a) <=> key(b);
}

// 1.dev0 < 1a1.dev0 < 1a1 < 1a1.post0 < 1 < 1.post0.dev0 < 1.post0
auto SuffixKey(const Version& v) {
  const int stage = v.pre ? 1 : v.dev && !v.post ? 0 : 2;
  return std::tuple(stage, v.pre, v.post, !v.dev.has_value(), v.dev);
}

}  // namespace

std::optional<Version> Version::Parse(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view rest = absl::StripPrefix(lower, "v");
  Version version;
  std::optional<int64_t> number = TakeNumber(rest);
  if (number && absl::ConsumePrefix(&rest, "!")) {
    version.epoch = *number;
    number = TakeNumber(rest);
  }
  for (; number; number = TakeNumber(rest, ".")) version.release.push_back(*number);
  if (version.release.empty()) return std::nullopt;
  version.pre = TakePreRelease(rest);
  version.post = TakeNumber(rest, "-");
  if (!version.post) version.post = TakeSuffix(rest, {"post", "rev", "r"});
  version.dev = TakeSuffix(rest, {"dev"});
  if (rest.empty()) return version;
  if (!absl::ConsumePrefix(&rest, "+")) return std::nullopt;
  for (std::string_view part : absl::StrSplit(rest, absl::ByAnyChar("._-"))) {
    if (part.empty() || !std::ranges::all_of(part, absl::ascii_isalnum)) return std::nullopt;
    if (IsNumber(part)) part.remove_prefix(std::min(part.find_first_not_of('0'), part.size() - 1));
    version.local.emplace_back(part);
  }
  return version;
}

Version Version::WithoutLocal() const { return {epoch, release, pre, post, dev}; }

std::weak_ordering Version::operator<=>(const Version& other) const {
  if (epoch != other.epoch) return epoch <=> other.epoch;
  for (size_t i = 0; i < std::max(release.size(), other.release.size()); ++i) {
    if (Part(i) != other.Part(i)) return Part(i) <=> other.Part(i);
  }
  if (const auto order = SuffixKey(*this) <=> SuffixKey(other); std::is_neq(order)) return order;
  return std::lexicographical_compare_three_way(local.begin(), local.end(), other.local.begin(),
                                                other.local.end(), CompareLocalParts);
}

}  // namespace muster::requirements

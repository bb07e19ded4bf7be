#include "common/requirements/version.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "re2/re2.h"

namespace muster::requirements {
namespace {

// For text in lower case. A suffix's separators and its number are all optional.
const LazyRE2 kVersion = {R"(v?(?:(\d+)!)?(\d+(?:\.\d+)*))"
                          R"((?:[._-]?(alpha|a|beta|b|preview|pre|rc|c)[._-]?(\d*))?)"
                          R"((?:-(\d+)|[._-]?(?:post|rev|r)[._-]?(\d*))?)"
                          R"((?:[._-]?dev[._-]?(\d*))?)"
                          R"((?:\+([a-z\d]+(?:[._-][a-z\d]+)*))?)"};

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
  std::optional<std::string> epoch, phase, pre, bare_post, post, dev;
  std::string release, local;
  if (!RE2::FullMatch(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)), *kVersion, &epoch,
                      &release, &phase, &pre, &bare_post, &post, &dev, &local)) {
    return std::nullopt;
  }
  bool fits = true;
  const auto number = [&](std::string_view digits) {
    int64_t value = 0;
    fits &= digits.empty() || absl::SimpleAtoi(digits, &value);
    return value;
  };
  Version version = {.epoch = number(epoch.value_or(""))};
  for (const auto part : absl::StrSplit(release, '.')) version.release.push_back(number(part));
  if (phase && pre) {
    using enum Phase;
    version.pre = {phase->starts_with('a')   ? kAlpha
                   : phase->starts_with('b') ? kBeta
                                             : kCandidate,
                   number(*pre)};
  }
  if (bare_post) post = bare_post;
  if (post) version.post = number(*post);
  if (dev) version.dev = number(*dev);
  if (!fits) return std::nullopt;
  for (std::string_view part : absl::StrSplit(local, absl::ByAnyChar("._-"), absl::SkipEmpty())) {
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

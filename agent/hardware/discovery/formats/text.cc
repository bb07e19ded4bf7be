#include "agent/hardware/discovery/formats/text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/text/decode.h"

namespace muster::discovery {
namespace {

// `grep --color` and `script` leave a terminal's colour codes in the text.
std::string WithoutColours(std::string_view text) {
  std::string plain;
  for (size_t start = 0; (start = text.find("\x1B[")) != text.npos;) {
    plain += text.substr(0, start);
    const size_t last = text.find_first_not_of("0123456789;", start + 2);
    text.remove_prefix(last == text.npos ? text.size() : last + 1);
  }
  return plain.append(text);
}

}  // namespace

std::string CaptureText(std::string_view bytes) {
  std::string text = WithLineFeeds(DecodeText(bytes).text);
  // tar pads the files of /proc and /sys with zeros, and old Windows tools end one with Ctrl-Z.
  text.erase(text.find_last_not_of(std::string_view("\0\x1A", 2)) + 1);
  return absl::StrReplaceAll(WithoutColours(text),
                             {{"\uFEFF", ""}, {"\u00A0", " "}, {"\u202F", " "}});
}

std::vector<Line> NonBlankLines(std::string_view text) {
  std::vector<Line> lines;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::string_view trimmed = absl::StripAsciiWhitespace(line);
    if (!trimmed.empty()) lines.push_back({number, trimmed, line.end() != text.end()});
  }
  return lines;
}

std::string Folded(std::string_view name) {
  std::string folded;
  for (const char c : name) {
    if (absl::ascii_isalnum(c)) folded += absl::ascii_tolower(c);
  }
  return folded;
}

bool IsBlankedOut(std::string_view value) {
  if (value.starts_with('<') && value.ends_with('>')) return true;
  for (const char* lead : {"0x", "GPU-", "MIG-"}) absl::ConsumePrefix(&value, lead);
  for (const char* unit : {"MiB", "MB"}) absl::ConsumeSuffix(&value, unit);
  constexpr std::string_view kWords[] = {"blank",  "blanked", "censored", "deleted", "hidden",
                                         "masked", "omitted", "redacted", "removed", "snip"};
  const std::string plain = absl::StrReplaceAll(value, {{"█", ""}, {"•", ""}, {"…", ""}});
  if (!std::ranges::all_of(plain, absl::ascii_isascii)) return false;
  const std::string letters = Folded(plain);
  return letters.find_first_not_of('x') == std::string::npos ||
         std::ranges::count(kWords, letters) > 0;
}

std::optional<double> LeadingNumber(std::string_view text) {
  std::string digits(text.substr(0, text.find_first_not_of("0123456789.,")));
  std::ranges::replace(digits, ',', '.');
  // Far above any real reading, and low enough to convert to an integer.
  constexpr double kLimit = 1e15;
  double number = 0;
  return absl::SimpleAtod(digits, &number) && number < kLimit ? std::optional(number)
                                                              : std::nullopt;
}

}  // namespace muster::discovery

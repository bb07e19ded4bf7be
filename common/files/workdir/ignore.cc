// Not fnmatch(3), which knows no `**`, follows the locale, and reads broken patterns another way.
#include "common/files/workdir/ignore.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/text/decode.h"

namespace muster {
namespace {

using ByteSet = std::bitset<256>;

std::optional<ByteSet> NamedClass(std::string_view name) {
  static constexpr std::pair<std::string_view, bool (*)(unsigned char)> kClasses[] = {
      {"alnum", absl::ascii_isalnum}, {"alpha", absl::ascii_isalpha},
      {"blank", absl::ascii_isblank}, {"cntrl", absl::ascii_iscntrl},
      {"digit", absl::ascii_isdigit}, {"graph", absl::ascii_isgraph},
      {"lower", absl::ascii_islower}, {"print", absl::ascii_isprint},
      {"punct", absl::ascii_ispunct}, {"space", absl::ascii_isspace},
      {"upper", absl::ascii_isupper}, {"xdigit", absl::ascii_isxdigit}};
  for (const auto& [known, holds] : kClasses) {
    if (known != name) continue;
    ByteSet bytes;
    for (int byte = 0; byte < 128; ++byte) bytes[byte] = holds(byte);
    if (name == "space") bytes['\v'] = bytes['\f'] = false;  // Git's has neither.
    return bytes;
  }
  return std::nullopt;
}

// Takes one byte, which a backslash may precede, off the text.
std::optional<unsigned char> TakeByte(std::string_view& text) {
  absl::ConsumePrefix(&text, "\\");
  if (text.empty()) return std::nullopt;
  const unsigned char byte = text.front();
  text.remove_prefix(1);
  return byte;
}

// Takes what follows a `[` off the text, up to its `]`. Nothing if it is malformed.
std::optional<ByteSet> TakeBracket(std::string_view& text) {
  const bool is_negated = absl::ConsumePrefix(&text, "!") || absl::ConsumePrefix(&text, "^");
  ByteSet bytes;
  do {
    const size_t close = text.find(']');
    if (text.starts_with("[:") && close != std::string_view::npos && close > 2 &&
        text[close - 1] == ':') {
      const std::optional<ByteSet> named = NamedClass(text.substr(2, close - 3));
      if (!named) return std::nullopt;
      bytes |= *named;
      text.remove_prefix(close + 1);
      continue;
    }
    const std::optional<unsigned char> first = TakeByte(text);
    const bool is_range = !text.starts_with("-]") && absl::ConsumePrefix(&text, "-");
    const std::optional<unsigned char> last = is_range ? TakeByte(text) : first;
    if (!first || !last) return std::nullopt;
    bytes.set(*first);
    for (int byte = *first; byte <= *last; ++byte) bytes.set(byte);
  } while (!absl::ConsumePrefix(&text, "]"));
  return is_negated ? ~bytes : bytes;
}

// What is no character becomes the byte 0xFF, so that a `?` still matches it.
std::string AsUtf8(std::string_view bytes) {
  return absl::StrReplaceAll(DecodeText(bytes).text, {{"\uFFFD", "\xff"}});
}

std::string_view WithoutTrailingSpaces(std::string_view line) {
  size_t length = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == ' ') continue;
    if (line[i] == '\\') ++i;
    length = i + 1;
  }
  return line.substr(0, length);
}

// A wildcard stands for any number of items. Only the last one seen is ever widened, so no pattern
// takes exponential time.
template <typename Pattern, typename Items, typename MatchesOne>
bool Matches(const Pattern& pattern, const Items& items, const MatchesOne& matches_one) {
  size_t next = 0;
  size_t after_wildcard = 0;
  size_t wildcard_end = 0;
  for (size_t item = 0; item < items.size();) {
    if (next < pattern.size() && pattern[next].is_wildcard) {
      after_wildcard = ++next;
      wildcard_end = item;
    } else if (next < pattern.size() && matches_one(pattern[next], items[item])) {
      ++next;
      ++item;
    } else if (after_wildcard > 0) {
      next = after_wildcard;
      item = ++wildcard_end;
    } else {
      return false;
    }
  }
  while (next < pattern.size() && pattern[next].is_wildcard) ++next;
  return next == pattern.size();
}

}  // namespace

void IgnoreRules::Add(std::string_view content, bool (*counts)(std::string_view line)) {
  const std::string text = AsUtf8(content);
  has_stray_bytes_ |= text.find('\xff') != std::string::npos;
  // Beside line feeds, a lone CR is part of a name: macOS has files named "Icon\r".
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  for (const std::string_view line : absl::StrSplit(text, line_end)) {
    const std::string_view trimmed = WithoutTrailingSpaces(absl::StripSuffix(line, "\r"));
    if (counts != nullptr && !counts(trimmed)) continue;
    if (std::optional<Rule> rule = Parse(trimmed)) rules_.push_back(*std::move(rule));
  }
}

// As in git, a malformed pattern matches nothing.
std::optional<IgnoreRules::Rule> IgnoreRules::Parse(std::string_view line) {
  if (line.starts_with('#')) return std::nullopt;
  Rule rule;
  rule.is_negated = absl::ConsumePrefix(&line, "!");
  rule.is_for_folders = absl::ConsumeSuffix(&line, "/");
  rule.is_anchored = line.find('/') != std::string_view::npos;
  absl::ConsumePrefix(&line, "/");
  if (line.empty()) return std::nullopt;
  rule.components.emplace_back();
  while (!line.empty()) {
    std::vector<Symbol>& symbols = rule.components.back().symbols;
    if (absl::ConsumePrefix(&line, "/") || absl::ConsumePrefix(&line, "\\/")) {
      rule.components.emplace_back();
    } else if (absl::ConsumePrefix(&line, "*")) {
      symbols.push_back({.is_wildcard = true});
    } else if (absl::ConsumePrefix(&line, "?")) {
      symbols.push_back({.bytes = ByteSet().set()});
    } else if (absl::ConsumePrefix(&line, "[")) {
      const std::optional<ByteSet> bytes = TakeBracket(line);
      if (!bytes) return std::nullopt;
      symbols.push_back({.bytes = *bytes});
    } else if (const std::optional<unsigned char> byte = TakeByte(line)) {
      symbols.push_back({.bytes = ByteSet().set(*byte)});
    } else {
      return std::nullopt;
    }
  }
  for (Component& component : rule.components) {
    component.is_wildcard = rule.is_anchored && component.symbols.size() > 1 &&
                            std::ranges::all_of(component.symbols, &Symbol::is_wildcard);
  }
  // "a/**" is all that is inside a, but not a itself.
  if (rule.components.back().is_wildcard) {
    rule.components.push_back({.symbols = {{.is_wildcard = true}}});
  }
  return rule;
}

std::optional<bool> IgnoreRules::Ignores(std::string_view path, bool is_folder) const {
  // A name that is not UTF-8 is read as its line was. The slash keeps it from passing for a mark.
  const std::string decoded = has_stray_bytes_ ? AsUtf8(absl::StrCat("/", path)) : "";
  if (has_stray_bytes_) path = std::string_view(decoded).substr(1);
  const std::vector<std::string_view> names = absl::StrSplit(path, '/');
  const auto matches_name = [](const Component& component, std::string_view name) {
    return Matches(component.symbols, name,
                   [](const Symbol& symbol, unsigned char byte) { return symbol.bytes[byte]; });
  };
  for (const Rule& rule : rules_ | std::views::reverse) {
    if (rule.is_for_folders && !is_folder) continue;
    if (rule.is_anchored ? Matches(rule.components, names, matches_name)
                         : matches_name(rule.components.front(), names.back())) {
      return !rule.is_negated;
    }
  }
  return std::nullopt;
}

}  // namespace muster

#include "common/text/variables.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace muster {
namespace {

TextPiece FirstPiece(std::string_view text) {
  if (!text.starts_with('$')) return {.written = text.substr(0, text.find('$'))};
  if (text.starts_with("$$")) return {.written = text.substr(0, 2)};
  const bool has_braces = text.starts_with("${");
  const std::string_view rest = text.substr(has_braces ? 2 : 1);
  const auto is_in_name = [&](char c) {
    return absl::ascii_isalnum(c) || c == '_' || (has_braces && c == '.');
  };
  const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, is_in_name));
  if (name.empty() || (has_braces && !rest.substr(name.size()).starts_with('}'))) {
    return {.written = text.substr(0, 1)};
  }
  return {.written = text.substr(0, name.size() + (has_braces ? 3 : 1)), .variable = name};
}

}  // namespace

std::vector<TextPiece> SplitAtVariables(std::string_view text) {
  std::vector<TextPiece> pieces;
  while (!text.empty()) text.remove_prefix(pieces.emplace_back(FirstPiece(text)).written.size());
  return pieces;
}

std::string EscapeDollars(std::string_view text) {
  return absl::StrReplaceAll(text, {{"$", "$$"}});
}

}  // namespace muster

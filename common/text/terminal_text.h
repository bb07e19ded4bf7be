// Printable's rules for text that has a layout of its own.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "common/text/printable.h"

namespace muster {

// The code point of a valid UTF-8 character.
inline char32_t CodePointOf(std::string_view character) {
  if (character.size() == 1) return static_cast<unsigned char>(character.front());
  char32_t code = character.front() & (0x7F >> character.size());
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
  return code;
}

// Controls, line and paragraph separators, and what overrides or isolates the direction of text.
// The marks and joiners that right-to-left text and emoji need are harmless.
inline bool SteersTerminal(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x206F);
}

// As Printable, but line ends and tabs stay.
inline std::string PrintableText(std::string_view text) {
  std::string shown;
  for (size_t end = 0; (end = text.find_first_of("\n\t")) != std::string_view::npos;) {
    shown += Printable(text.substr(0, end));
    shown += text[end];
    text.remove_prefix(end + 1);
  }
  return shown + Printable(text);
}

// The same JSON, with "\uNNNN" for what steers a terminal. JSON itself escapes only up to U+001F.
// `json` is valid UTF-8.
inline std::string PrintableJson(std::string_view json) {
  std::string shown;
  shown.reserve(json.size());
  while (!json.empty()) {
    const auto lead = static_cast<unsigned char>(json.front());
    const size_t length = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    const std::string_view character = json.substr(0, length);
    if (lead >= 0x7F && SteersTerminal(CodePointOf(character))) {
      absl::StrAppendFormat(&shown, "\\u%04x", static_cast<int>(CodePointOf(character)));
    } else {
      shown += character;
    }
    json.remove_prefix(character.size());
  }
  return shown;
}

}  // namespace muster

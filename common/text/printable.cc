#include "common/text/printable.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text/terminal_text.h"

namespace muster {
namespace {

// The length of the character that `text` starts with, or 0 if it is malformed (RFC 3629).
size_t CharacterLength(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned char lead = byte(0);
  if (lead < 0x80) return 1;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  const unsigned char lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const unsigned char highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < lowest || byte(1) > highest) return 0;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view text) {
  size_t valid = 0;
  while (valid < text.size()) {
    const size_t length = CharacterLength(text.substr(valid));
    if (length == 0) break;
    valid += length;
  }
  return valid;
}

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text.front());
    const size_t length = CharacterLength(text);
    const char32_t code = length == 0 ? 0 : CodePointOf(text.substr(0, length));
    if (!SteersTerminal(code)) {
      printable += text.substr(0, length);
      text.remove_prefix(length);
    } else if (code > 0xFF) {
      absl::StrAppendFormat(&printable, "\\u%04x", static_cast<int>(code));
      text.remove_prefix(length);
    } else {
      absl::StrAppendFormat(&printable, "\\x%02x", lead);
      text.remove_prefix(1);
    }
  }
  return printable;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLimit = 120;
  return absl::StrCat("\"", Printable(text.substr(0, kLimit)), text.size() > kLimit ? "..." : "",
                      "\"");
}

}  // namespace muster

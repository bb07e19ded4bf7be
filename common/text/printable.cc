#include "common/text/printable.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace muster {
namespace {

// Controls, line and paragraph separators, and what overrides or isolates the direction of text.
// The marks and joiners that right-to-left text and emoji need are harmless.
bool SteersTerminal(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x206F);
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text.front());
    const size_t length = FirstCharacter(text).size();
    const char32_t code = lead < 0x80 ? lead : CodePoint(text);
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

std::string PrintableText(std::string_view text) {
  std::string shown;
  for (size_t end = 0; (end = text.find_first_of("\n\t")) != std::string_view::npos;) {
    shown += Printable(text.substr(0, end));
    shown += text[end];
    text.remove_prefix(end + 1);
  }
  return shown + Printable(text);
}

std::string PrintableJson(std::string_view json) {
  std::string shown;
  shown.reserve(json.size());
  while (!json.empty()) {
    const size_t length = std::max<size_t>(FirstCharacter(json).size(), 1);
    if (static_cast<unsigned char>(json.front()) >= 0x7F && SteersTerminal(CodePoint(json))) {
      absl::StrAppendFormat(&shown, "\\u%04x", static_cast<int>(CodePoint(json)));
    } else {
      shown += json.substr(0, length);
    }
    json.remove_prefix(length);
  }
  return shown;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLimit = 120;
  return absl::StrCat("\"", Printable(text.substr(0, kLimit)), text.size() > kLimit ? "..." : "",
                      "\"");
}

}  // namespace muster

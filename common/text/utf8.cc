#include "common/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>

namespace muster {
namespace {

// Returns the character's length, or 0.
size_t ReadCharacter(std::string_view text, utf8proc_int32_t& code) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(bytes, text.size(), &code), 0);
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view text) {
  size_t valid = 0;
  while (const size_t length = FirstCharacter(text.substr(valid)).size()) valid += length;
  return valid;
}

std::string_view FirstCharacter(std::string_view text) {
  utf8proc_int32_t code = 0;
  const bool is_ascii = text.empty() || (text.front() & 0x80) == 0;
  return text.substr(0, is_ascii ? 1 : ReadCharacter(text, code));
}

char32_t CodePoint(std::string_view character) {
  utf8proc_int32_t code = 0;
  return ReadCharacter(character, code) > 0 ? code : 0;
}

}  // namespace muster

#include "trainer/data/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "absl/strings/ascii.h"

namespace muster {
namespace {

const utf8proc_uint8_t* BytesOf(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

}  // namespace

std::string_view LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && ContinuesCharacter(text[start])) --start;
  return text.substr(start);
}

std::string CharacterOf(char32_t code_point) {
  utf8proc_uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(code_point, bytes)};
}

bool IsWhiteSpace(std::string_view character) {
  const char32_t code = CodePoint(character);
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string_view WithoutLeadingSpace(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(FirstCharacter(text))) {
    text.remove_prefix(FirstCharacter(text).size());
  }
  return text;
}

std::string_view WithoutTrailingSpace(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(LastCharacter(text))) {
    text.remove_suffix(LastCharacter(text).size());
  }
  return text;
}

std::string WithCase(std::string_view text, bool upper) {
  std::string result;
  for (; !text.empty(); text.remove_prefix(FirstCharacter(text).size())) {
    const char32_t code = CodePoint(FirstCharacter(text));
    result += CharacterOf(upper ? utf8proc_toupper(code) : utf8proc_tolower(code));
  }
  return result;
}

std::string Normalized(std::string_view text, bool composed, bool compatible) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return std::string(text);
  const int options = UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(BytesOf(text), text.size(), &bytes, static_cast<utf8proc_option_t>(options));
  if (size < 0) throw std::runtime_error(utf8proc_errmsg(size));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  return {bytes, bytes + size};
}

}  // namespace muster

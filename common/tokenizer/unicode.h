// UTF-8 text, by way of utf8proc.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// The length of the longest prefix that is valid UTF-8. The rest of this file needs valid text.
size_t WellFormedLength(std::string_view text);

// The first character; `text` is not empty.
inline std::string_view FirstCharacter(std::string_view text) {
  const unsigned char lead = text[0];
  return text.substr(0, lead < 0xC0 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4);
}

inline bool ContinuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

std::string_view LastCharacter(std::string_view text);
char32_t CodePoint(std::string_view character);
std::string CharacterOf(char32_t code_point);

bool IsWhiteSpace(std::string_view character);
std::string_view WithoutLeadingSpace(std::string_view text);
std::string_view WithoutTrailingSpace(std::string_view text);

std::string WithCase(std::string_view text, bool upper);
std::string Normalized(std::string_view text, bool composed, bool compatible);

// `from` is not empty.
std::string Replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace muster

// The characters of UTF-8 text, by way of utf8proc.
#pragma once

#include <string_view>

namespace muster {

// The length of the longest prefix of `text` that is valid UTF-8.
size_t ValidUtf8Prefix(std::string_view text);
inline bool IsUtf8(std::string_view text) { return ValidUtf8Prefix(text) == text.size(); }

inline bool ContinuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

// Empty if `text` does not start with a valid character.
std::string_view FirstCharacter(std::string_view text);
char32_t CodePoint(std::string_view character);

}  // namespace muster

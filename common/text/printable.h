// Makes users' text safe to show, so that it cannot steer a terminal or break a message.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// The length of the longest prefix of `text` that is valid UTF-8.
size_t ValidUtf8Prefix(std::string_view text);
inline bool IsUtf8(std::string_view text) { return ValidUtf8Prefix(text) == text.size(); }

// Valid UTF-8 on one line: stray bytes, and what SteersTerminal names, become "\xNN" or "\uNNNN".
std::string Printable(std::string_view text);

// Printable, in double quotes, and cut short after 120 bytes.
std::string Quoted(std::string_view text);

}  // namespace muster

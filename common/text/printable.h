// Makes users' text safe to show, so that it cannot steer a terminal or break a message.
#pragma once

#include <string>
#include <string_view>

#include "common/text/utf8.h"

namespace muster {

// Valid UTF-8 on one line: stray bytes, and what steers a terminal, become "\xNN" or "\uNNNN".
std::string Printable(std::string_view text);

// As Printable, but line ends and tabs stay.
std::string PrintableText(std::string_view text);

// The same JSON, with "\uNNNN" for what steers a terminal. JSON itself escapes only up to U+001F.
std::string PrintableJson(std::string_view json);

// Printable, in double quotes, and cut short after 120 bytes.
std::string Quoted(std::string_view text);

}  // namespace muster

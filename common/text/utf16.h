#pragma once

#include <string>
#include <string_view>

namespace muster {

struct Converted {
  std::string utf8;
  bool is_whole = false;  // Else it stops at the first bad character.
};

// `encoding` is "UTF-16LE", "UTF-16BE", or "UTF-16" for text with a byte order mark.
Converted FromUtf16(std::string text, const char* encoding);

}  // namespace muster

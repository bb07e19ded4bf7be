#include "common/text/utf16.h"

#include <iconv.h>

#include <cstdint>

namespace muster {

Converted FromUtf16(std::string text, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return {};
  std::string utf8(text.size() * 2, '\0');
  char* in = text.data();
  char* out = utf8.data();
  size_t in_left = text.size();
  size_t out_left = utf8.size();
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  utf8.resize(utf8.size() - out_left);
  return {std::move(utf8), in_left == 0};
}

}  // namespace muster

#include "trainer/text.h"

#include <algorithm>

namespace muster {
namespace {

// The length of the well-formed, printable character that starts `bytes`; 0 if there is none.
size_t PrintableLength(std::string_view bytes) {
  const unsigned char lead = bytes[0];
  if (lead < 0x80) return (lead >= ' ' && lead != 0x7F) || lead == '\n' || lead == '\t' ? 1 : 0;
  if (lead < 0xC0 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (bytes.size() < length) return 0;
  char32_t code = lead & (0x7F >> length);
  for (const unsigned char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  // Below these lie overlong forms and, for two bytes, the C1 controls.
  constexpr char32_t kLeastOfLength[] = {0, 0, 0xA0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kLeastOfLength[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

}  // namespace

std::string Printable(std::string_view bytes) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string text;
  while (!bytes.empty()) {
    const size_t length = PrintableLength(bytes);
    if (length > 0) {
      text += bytes.substr(0, length);
    } else {
      const unsigned char byte = bytes[0];
      text += {'\\', 'x', kHex[byte >> 4], kHex[byte & 0xF]};
    }
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

}  // namespace muster

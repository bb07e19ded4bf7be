#include "common/training/strings.h"

#include <algorithm>
#include <cmath>

namespace muster {

std::string Excerpt(std::string_view text) {
  constexpr size_t kMostBytes = 120;
  size_t kept = std::min(text.size(), kMostBytes);
  while (kept > 0 && kept < text.size() && (text[kept] & 0xC0) == 0x80) --kept;
  std::string excerpt = "\"";
  for (const unsigned char byte : text.substr(0, kept)) {
    excerpt += byte < ' ' || byte == 0x7F ? ' ' : static_cast<char>(byte);
  }
  return excerpt + (kept < text.size() ? "...\"" : "\"");
}

std::string AsciiLower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

std::string Joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::string SizeText(int64_t bytes) {
  if (bytes < 1 << 10) return std::to_string(bytes) + " bytes";
  const int unit = bytes < 1 << 20 ? 0 : bytes < 1 << 30 ? 1 : 2;
  const int64_t tenths = std::llround(std::ldexp(bytes * 10.0, -10 * (unit + 1)));
  const std::string fraction = tenths % 10 == 0 ? "" : "." + std::to_string(tenths % 10);
  return std::to_string(tenths / 10) + fraction + " " + "KMG"[unit] + "iB";
}

}  // namespace muster

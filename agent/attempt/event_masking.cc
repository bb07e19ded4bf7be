#include "agent/attempt/event_masking.h"

#include <algorithm>

#include "agent/supervisor/output.h"

namespace muster {
namespace {

// Of the string that starts at `start`: its closing quote, or else the end of its line.
size_t EndOfString(std::string_view lines, size_t start) {
  size_t end = start;
  for (bool is_escaped = false; end < lines.size() && lines[end] != '\n'; ++end) {
    if (lines[end] == '"' && !is_escaped) break;
    is_escaped = lines[end] == '\\' && !is_escaped;
  }
  return end;
}

}  // namespace

std::string Masked(std::string_view text, const std::vector<std::string>& secrets) {
  supervisor::Masker masker(secrets);
  const std::string start = masker.Add(text);
  return start + masker.Flush();
}

std::string MaskedEventLines(std::string lines, const std::vector<std::string>& secrets) {
  if (Masked(lines, secrets) == lines) return lines;
  for (size_t quote = lines.find('"'); quote != std::string::npos;) {
    const size_t start = quote + 1;
    const size_t end = EndOfString(lines, start);
    const bool is_closed = end < lines.size() && lines[end] == '"';
    const size_t length = end - start + (is_closed ? 1 : 0);
    std::string masked = Masked(lines.substr(start, end - start), secrets);
    if (is_closed) masked += '"';
    masked.resize(length, ' ');
    std::ranges::copy(masked, lines.begin() + static_cast<ptrdiff_t>(start));
    quote = lines.find('"', start + length);
  }
  return lines;
}

}  // namespace muster

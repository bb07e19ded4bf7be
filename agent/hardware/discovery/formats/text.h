// Text as people save it, and the values in it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace muster::discovery {

// As UTF-8 with "\n", without what terminals and archivers add.
std::string CaptureText(std::string_view bytes);

struct Line {
  int number;             // From 1.
  std::string_view text;  // Trimmed, and never empty.
  bool ended;  // A line end follows it. Tools write one; a cut file and some editors do not.
};

// They point into `text`.
std::vector<Line> NonBlankLines(std::string_view text);

// Only its letters and digits, in lower case: "memory.total" and "Memory Total" are the same.
std::string Folded(std::string_view name);

// Whether someone has taken the value out: "XXXX", "0x****", "GPU-xxxx-xxxx", "<redacted>".
bool IsBlankedOut(std::string_view value);

// The number that `text` starts with, as in "67.03 W" or "67,03". Never negative.
std::optional<double> LeadingNumber(std::string_view text);

}  // namespace muster::discovery

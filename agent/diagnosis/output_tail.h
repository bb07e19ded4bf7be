// The end of what each rank wrote.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

struct OutputLine {
  std::string text;
  int64_t time = 0;  // Of its end, in microseconds since 1970.
  // From a launcher's prefix, once that is taken off: the same for all lines of one process.
  std::string source;
  std::optional<int> rank;
};
using OutputLines = std::vector<OutputLine>;

// By rank: up to 512 KiB of each, from the log's last 16 MiB. A line that was redrawn, as by a
// progress bar, is given in its last form and without colours.
std::map<int, OutputLines> ReadOutputTails(const fs::path& log);

// Lines of valid UTF-8, up to 8 KiB, without control characters.
enum class Keep { kStart, kEnd };
std::string Excerpt(std::string_view text, Keep keep);

}  // namespace muster

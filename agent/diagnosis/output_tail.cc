#include "agent/diagnosis/output_tail.h"

#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/jobs/log_frame.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr int64_t kLogBytes = 16 * kMiB;
constexpr size_t kRankBytes = 512 * kKiB;
constexpr size_t kExcerptBytes = 8 * kKiB;
constexpr size_t kExcerptLineBytes = 2000;

struct Frame {
  std::string_view data;
  int64_t time = 0;
};

// The tail starts within a frame, and a crash may have torn one, so headers are searched for.
std::map<int, std::vector<Frame>> FramesIn(std::string_view log) {
  std::map<int, std::vector<Frame>> frames;
  for (size_t at = 0; at < log.size() && log.size() - at > sizeof(LogFrameHeader);) {
    LogFrameHeader header;
    std::memcpy(&header, log.data() + at, sizeof header);
    if (!header.IsValid() || header.reserved != 0) {
      at = log.find("MLG1", at + 1);
      continue;
    }
    frames[static_cast<int>(header.rank)].push_back(
        {log.substr(at + sizeof header, header.size), header.unix_micros});
    at += sizeof header + header.size;
  }
  return frames;
}

std::string AsShown(std::string_view line) {
  line = absl::StripTrailingAsciiWhitespace(line);
  line.remove_prefix(line.rfind('\r') + 1);
  std::string shown;
  for (size_t escape = 0; (escape = line.find("\x1b[")) != std::string_view::npos;) {
    shown += line.substr(0, escape);
    line.remove_prefix(
        std::min(line.find_first_not_of("0123456789;?", escape + 2), line.size() - 1) + 1);
  }
  return shown.append(line);
}

OutputLines LinesOf(const std::vector<Frame>& frames) {
  size_t first = frames.size();
  for (size_t bytes = 0; first > 0 && bytes < kRankBytes;) bytes += frames[--first].data.size();
  OutputLines lines;
  std::string open;
  for (size_t i = first; i < frames.size(); ++i) {
    std::string_view rest = frames[i].data;
    for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;) {
      lines.push_back({AsShown(open.append(rest.substr(0, end))), frames[i].time});
      open.clear();
      rest.remove_prefix(end + 1);
    }
    open += rest;
  }
  if (!open.empty()) lines.push_back({AsShown(open), frames.back().time});
  return lines;
}

}  // namespace

std::map<int, OutputLines> ReadOutputTails(const fs::path& log) {
  const absl::StatusOr<Fd> file = OpenFile(log, O_RDONLY);
  if (!file.ok()) return {};
  const int64_t size = FileSize(log);
  const int64_t wanted = std::min(size, kLogBytes);
  const std::string bytes = ReadAt(*file, size - wanted, wanted, log).value_or("");
  std::map<int, OutputLines> tails;
  for (const auto& [rank, frames] : FramesIn(bytes)) tails[rank] = LinesOf(frames);
  return tails;
}

std::string Excerpt(std::string_view text, Keep keep) {
  std::vector<std::string_view> lines =
      absl::StrSplit(absl::StripTrailingAsciiWhitespace(text), '\n');
  if (keep == Keep::kEnd) std::ranges::reverse(lines);
  std::string excerpt;
  for (const std::string_view line : lines) {
    std::string shown = Printable(absl::StrReplaceAll(line, {{"\t", "    "}}));
    if (shown.size() > kExcerptLineBytes) {
      shown.resize(ValidUtf8Prefix(shown.substr(0, kExcerptLineBytes)));
      shown += "...";
    }
    if (excerpt.size() + shown.size() >= kExcerptBytes) break;
    excerpt.insert(keep == Keep::kEnd ? 0 : excerpt.size(), shown + '\n');
  }
  if (!excerpt.empty()) excerpt.pop_back();
  return excerpt;
}

}  // namespace muster

#include "cli/terminal/output_lines.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "cli/terminal/terminal.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxRowBytes = kMiB;
constexpr size_t kMaxUnfinishedBytes = 2 * kKiB;
constexpr size_t kMaxRows = 16;
constexpr absl::Duration kRedrawInterval = absl::Seconds(30);
constexpr size_t kNowhere = std::string_view::npos;

// The length of the start of "ESC [ 12 A" that `text` begins with, short of the A.
size_t StartOfMoveUp(std::string_view text) {
  size_t length = text.starts_with("\033[") ? 2 : 1;
  while (length >= 2 && length < std::min<size_t>(text.size(), 4) &&
         absl::ascii_isdigit(text[length])) {
    ++length;
  }
  return length;
}

bool IsBlank(std::string_view row) { return row.find_first_not_of(' ') == kNowhere; }

}  // namespace

OutputLines::Options OutputLines::ForStdout(bool shows_one_rank) {
  return {shows_one_rank, ::isatty(STDOUT_FILENO) == 1, IsTerminal(STDOUT_FILENO)};
}

std::string OutputLines::Add(const v1::LogChunk& chunk, absl::Time now) {
  std::string out;
  if (std::exchange(attempt_, chunk.position().attempt()) != chunk.position().attempt()) {
    out = Flush();
  }
  if (options_.shows_one_rank || chunk.world_size() == 1) {
    out += options_.is_for_terminal ? lone_filter_.Add(chunk.data()) : chunk.data();
    return out;
  }
  Rank& rank = RankOf(chunk);
  std::string text = std::exchange(rank.cut_sequence, "");
  text += options_.is_for_terminal ? rank.filter.Add(chunk.data()) : chunk.data();
  AddToRank(text, rank, out);

  if (!rank.has_redrawn || options_.shows_unfinished) return out;
  rank.unshown_since = std::min(rank.unshown_since, now);
  if (now - rank.unshown_since < kRedrawInterval) return out;
  rank.unshown_since = now;
  for (const std::string& row : rank.rows) {
    if (!IsBlank(row)) Emit(rank, row, out);
  }
  return out;
}

std::string OutputLines::Flush() {
  std::string out = lone_filter_.Flush();
  for (auto& [number, rank] : std::exchange(ranks_, {})) {
    Draw(rank.cut_sequence + rank.filter.Flush(), rank, out);
    for (const std::string& row : rank.rows) {
      if (!IsBlank(row)) Emit(rank, row, out);
    }
  }
  return out;
}

std::vector<std::string> OutputLines::Unfinished(size_t most) const {
  std::vector<std::string> lines;
  if (!options_.shows_unfinished) return lines;
  for (const auto& [number, rank] : ranks_) {
    for (const std::string_view row : rank.rows) {
      if (lines.size() == most) return lines;
      const std::string_view start = row.substr(0, kMaxUnfinishedBytes);
      if (IsBlank(start)) continue;
      Emit(rank, start.substr(0, ValidUtf8Prefix(start)), lines.emplace_back());
      lines.back().pop_back();
    }
  }
  return lines;
}

OutputLines::Rank& OutputLines::RankOf(const v1::LogChunk& chunk) {
  const auto [entry, is_new] = ranks_.try_emplace(chunk.rank());
  if (is_new) {
    const int digits = static_cast<int>(std::to_string(chunk.world_size() - 1).size());
    const std::string label = absl::StrFormat("[%*d]", digits, chunk.rank());
    entry->second.prefix = (options_.is_for_terminal ? Dim(label, STDOUT_FILENO) : label) + " ";
  }
  return entry->second;
}

void OutputLines::AddToRank(std::string_view text, Rank& rank, std::string& out) const {
  const auto draw_lines = [&](std::string_view lines) {
    for (size_t end = lines.find('\n'); end != kNowhere; end = lines.find('\n')) {
      Draw(lines.substr(0, end), rank, out);
      EndLine(rank, out);
      lines.remove_prefix(end + 1);
    }
    Draw(lines, rank, out);
  };
  size_t drawn = 0;
  for (size_t at = text.find('\033'); at != kNowhere; at = text.find('\033', at + 1)) {
    const size_t end = at + StartOfMoveUp(text.substr(at));
    if (end == text.size()) {
      rank.cut_sequence = text.substr(at);
      text = text.substr(0, at);
    } else if (end - at >= 2 && text[end] == 'A') {
      draw_lines(text.substr(drawn, at - drawn));
      drawn = end + 1;
      int rows = 0;
      if (!absl::SimpleAtoi(text.substr(at + 2, end - at - 2), &rows)) rows = 1;
      while (rows-- > 0) MoveUp(rank);
    }
  }
  draw_lines(text.substr(drawn));
}

// `text` has no line end.
void OutputLines::Draw(std::string_view text, Rank& rank, std::string& out) const {
  const bool ends_in_return = text.ends_with('\r');
  while (text.ends_with('\r')) text.remove_suffix(1);
  if (!text.empty()) {
    std::string& row = rank.rows[rank.row];
    if (text.find('\r') != kNowhere) {
      text.remove_prefix(text.rfind('\r') + 1);
      rank.is_at_row_start = true;
    }
    if (std::exchange(rank.is_at_row_start, false)) {
      row.clear();
      rank.has_redrawn = true;
    }
    row += text;
    if (row.size() > kMaxRowBytes) Emit(rank, std::exchange(row, ""), out);
  }
  rank.is_at_row_start |= ends_in_return;
}

void OutputLines::MoveUp(Rank& rank) {
  if (rank.row > 0) {
    // A bar that closes blanks its row before it leaves.
    if (rank.row + 1 == rank.rows.size() && IsBlank(rank.rows.back())) rank.rows.pop_back();
    --rank.row;
  } else if (rank.rows.size() < kMaxRows && !(rank.rows.size() == 1 && IsBlank(rank.rows[0]))) {
    // The row above has been printed, so it starts afresh.
    rank.rows.insert(rank.rows.begin(), "");
  }
  rank.is_at_row_start = true;
}

void OutputLines::EndLine(Rank& rank, std::string& out) const {
  rank.is_at_row_start = rank.row + 1 < rank.rows.size();
  if (rank.is_at_row_start) {
    ++rank.row;
    return;
  }
  for (const std::string& row : rank.rows) {
    if (!rank.has_redrawn || !IsBlank(row)) Emit(rank, row, out);
  }
  rank.rows.resize(1);
  rank.rows.front().clear();
  rank.row = 0;
  rank.has_redrawn = false;
  rank.unshown_since = absl::InfiniteFuture();
}

void OutputLines::Emit(const Rank& rank, std::string_view line, std::string& out) const {
  out += rank.prefix;
  out += line;
  // One rank's colour must not run on into another's line.
  if (options_.is_for_terminal && line.find('\033') != kNowhere) out += "\033[0m";
  out += '\n';
}

}  // namespace muster::cli

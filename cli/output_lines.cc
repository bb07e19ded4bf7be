#include "cli/output_lines.h"

#include "absl/strings/str_format.h"
#include "cli/terminal.h"
#include "common/text/units.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxHeldBytes = kMiB;

}  // namespace

std::string OutputLines::Add(const v1::LogChunk& chunk) {
  std::string out;
  if (std::exchange(attempt_, chunk.position().attempt()) != chunk.position().attempt())
    out = Flush();
  world_size_ = chunk.world_size();
  if (shows_one_rank_ || world_size_ == 1) return out + chunk.data();
  std::string& held = unfinished_[chunk.rank()];
  held += chunk.data();
  // A carriage return counts too, or a progress bar would show only once it is full.
  const size_t last_end = held.find_last_of("\r\n");
  const size_t ready = held.size() > kMaxHeldBytes     ? held.size()
                       : last_end != std::string::npos ? last_end + 1
                                                       : 0;
  Emit(chunk.rank(), std::string_view(held).substr(0, ready), out);
  held.erase(0, ready);
  return out;
}

std::string OutputLines::Flush() {
  std::string out;
  for (const auto& [rank, held] : std::exchange(unfinished_, {})) Emit(rank, held, out);
  if (std::exchange(open_line_rank_, -1) >= 0) out += '\n';
  return out;
}

void OutputLines::Emit(int rank, std::string_view text, std::string& out) {
  if (text.empty()) return;
  const int digits = static_cast<int>(std::to_string(world_size_ - 1).size());
  const std::string prefix =
      Paint(absl::StrFormat("[%*d]", digits, rank), Colour::kDim, STDOUT_FILENO) + " ";
  if (open_line_rank_ >= 0 && open_line_rank_ != rank) {
    out += '\n';
    open_line_rank_ = -1;
  }
  while (!text.empty()) {
    if (open_line_rank_ < 0 || (is_after_return_ && text.front() != '\n')) out += prefix;
    const size_t length = std::min(text.find_first_of("\r\n"), text.size() - 1) + 1;
    out += text.substr(0, length);
    text.remove_prefix(length);
    open_line_rank_ = out.back() == '\n' ? -1 : rank;
    is_after_return_ = out.back() == '\r';
  }
}

}  // namespace muster::cli

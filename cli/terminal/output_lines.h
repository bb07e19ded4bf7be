#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/terminal/terminal_filter.h"
#include "muster/v1/job_service.pb.h"

namespace muster::cli {

// Turns log chunks into text. A lone rank's bytes pass unchanged, or to a terminal through a
// TerminalFilter. Several ranks get whole lines with their rank in front, and of a line that
// redraws itself, as a progress bar does, only what it says last.
class OutputLines {
 public:
  struct Options {
    bool shows_one_rank = false;
    bool is_for_terminal = false;
    // The caller shows Unfinished(). Else a line that goes on redrawing is printed now and then.
    bool shows_unfinished = false;
  };
  static Options ForStdout(bool shows_one_rank);

  explicit OutputLines(const Options& options) : options_(options) {}

  std::string Add(const v1::LogChunk& chunk, absl::Time now);
  // What is still held back for want of a line end.
  std::string Flush();
  // The same as it stands, and left in place: up to `most` lines, without their ends.
  std::vector<std::string> Unfinished(size_t most) const;

 private:
  // The lines that one rank may still change. Nested bars have several, and move between them.
  struct Rank {
    std::string prefix;
    TerminalFilter filter{/*shares_screen=*/true};
    std::string cut_sequence;
    std::vector<std::string> rows{1};
    size_t row = 0;
    bool is_at_row_start = false;
    absl::Time unshown_since = absl::InfiniteFuture();
    bool has_redrawn = false;
  };

  Rank& RankOf(const v1::LogChunk& chunk);
  void AddToRank(std::string_view text, Rank& rank, std::string& out) const;
  void Draw(std::string_view text, Rank& rank, std::string& out) const;
  static void MoveUp(Rank& rank);
  void EndLine(Rank& rank, std::string& out) const;
  void Emit(const Rank& rank, std::string_view line, std::string& out) const;

  const Options options_;
  int attempt_ = 0;
  TerminalFilter lone_filter_{/*shares_screen=*/false};
  std::map<int, Rank> ranks_;
};

}  // namespace muster::cli

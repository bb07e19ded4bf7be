#pragma once

#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/terminal/terminal.h"
#include "common/files/transfer.h"

namespace muster::cli {

// Shows a transfer on stderr: a bar on a terminal, elsewhere a line now and then, and nothing if it
// is quick. The bar goes away with this object.
class TransferBar {
 public:
  TransferBar() = default;
  TransferBar(const TransferBar&) = delete;
  ~TransferBar() {
    if (is_drawn_) Write(STDERR_FILENO, "\033[K");
  }

  ProgressListener listener() {
    return [this](const TransferProgress& progress) { Show(progress); };
  }

 private:
  static constexpr absl::Duration kDrawInterval = absl::Milliseconds(100);
  static constexpr absl::Duration kLineInterval = absl::Seconds(15);

  void Show(const TransferProgress& progress);

  absl::Time next_due_ = absl::Now() + absl::Seconds(1);
  bool is_drawn_ = false;
};

inline void TransferBar::Show(const TransferProgress& progress) {
  const absl::Time now = absl::Now();
  if (now < next_due_ || progress.total_bytes == 0) return;
  const double share = static_cast<double>(progress.done_bytes) / progress.total_bytes;
  const std::string text =
      absl::StrFormat("%s %s of %s (%d%%)", progress.activity, FormatBytes(progress.done_bytes),
                      FormatBytes(progress.total_bytes), static_cast<int>(share * 100));
  is_drawn_ = IsTerminal(STDERR_FILENO);
  next_due_ = now + (is_drawn_ ? kDrawInterval : kLineInterval);
  if (!is_drawn_) return Say(text);
  const std::string line = Bar(share, /*room=*/45) + " " + text;
  // The cursor rests at the start, so that a remark in between writes over the bar.
  Write(STDERR_FILENO, line.substr(0, TerminalColumns(STDERR_FILENO) - 1) + "\033[K\r");
}

}  // namespace muster::cli

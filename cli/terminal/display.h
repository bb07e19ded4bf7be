#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cli/terminal/output_lines.h"

namespace muster::cli {

// [#######.............]  35%  step 140/400  loss 2.311  19s left
std::string FormatProgress(const v1::ProgressLine& progress);

// Shares the terminal between a job's output, Muster's remarks, the progress bar and a question.
// Thread-safe. While a question is open, every other call waits.
class Display {
 public:
  // The unfinished lines stand below the text until the next call. A reader that has gone, as
  // after `| head`, is no failure.
  absl::Status Output(std::string_view text, std::vector<std::string> unfinished = {});
  // Whatever `lines` makes of the chunk.
  absl::Status Show(const v1::LogChunk& chunk, OutputLines& lines);
  void Say(std::string_view text);
  // One without text clears the bar. Away from a terminal, the bar is a remark now and then.
  void ShowProgress(const v1::ProgressLine& progress);

  void Ask(std::string_view question);
  void CloseQuestion();

 private:
  bool IsFree() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !is_asking_; }
  void HideBar() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DrawBar() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string EraseUnfinished() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string DrawUnfinished() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartLine() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  const absl::Condition is_free_{this, &Display::IsFree};
  bool is_asking_ ABSL_GUARDED_BY(mutex_) = false;
  std::string bar_ ABSL_GUARDED_BY(mutex_);
  bool is_bar_shown_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::string> unfinished_ ABSL_GUARDED_BY(mutex_);
  size_t unfinished_shown_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_in_line_ ABSL_GUARDED_BY(mutex_) = false;  // The job's output has left a line open.
  absl::Time last_remarked_ ABSL_GUARDED_BY(mutex_) = absl::Now();
};

}  // namespace muster::cli

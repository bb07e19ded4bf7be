#include "cli/terminal/display.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/terminal.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kRemarkInterval = absl::Seconds(30);

}  // namespace

std::string FormatProgress(const v1::ProgressLine& progress) {
  std::string line = Printable(progress.text());
  if (progress.has_fraction()) {
    line = absl::StrFormat("%s %3d%%  %s", Bar(progress.fraction(), /*room=*/55),
                           static_cast<int>(progress.fraction() * 100), line);
  }
  return line.substr(0, TerminalColumns(STDERR_FILENO) - 1);
}

absl::Status Display::Output(std::string_view text, std::vector<std::string> unfinished) {
  const absl::MutexLock lock(mutex_, is_free_);
  if (text.empty() && unfinished == unfinished_) return absl::OkStatus();
  HideBar();
  if (!text.empty()) is_in_line_ = !text.ends_with('\n') && ::isatty(STDOUT_FILENO) == 1;
  unfinished_ = std::move(unfinished);
  std::string redrawn = EraseUnfinished();
  if (!redrawn.empty() || !unfinished_.empty()) {
    absl::StrAppend(&redrawn, text, DrawUnfinished());  // In one write, so that nothing flickers.
    text = redrawn;
  }
  const int error = Write(STDOUT_FILENO, text) ? 0 : errno;
  DrawBar();
  return error == 0 || error == EPIPE ? absl::OkStatus()
                                      : absl::ErrnoToStatus(error, "cannot write the output");
}

absl::Status Display::Show(const v1::LogChunk& chunk, OutputLines& lines) {
  const std::string text = lines.Add(chunk, absl::Now());
  return Output(text, lines.Unfinished(std::clamp(TerminalRows(STDOUT_FILENO) / 2, 1, 16)));
}

void Display::Say(std::string_view text) {
  const absl::MutexLock lock(mutex_, is_free_);
  StartLine();
  cli::Say(text);
  Write(STDOUT_FILENO, DrawUnfinished());
  DrawBar();
}

void Display::ShowProgress(const v1::ProgressLine& progress) {
  const absl::MutexLock lock(mutex_, is_free_);
  const absl::Time now = absl::Now();
  bar_ = FormatProgress(progress);
  bar_.empty() ? HideBar() : DrawBar();
  if (bar_.empty() || IsTerminal(STDERR_FILENO) || now - last_remarked_ < kRemarkInterval) return;
  last_remarked_ = now;
  cli::Say(bar_);
}

void Display::Ask(std::string_view question) {
  const absl::MutexLock lock(mutex_);
  StartLine();
  Write(STDERR_FILENO, PrintableLines(question));
  is_asking_ = true;
}

void Display::CloseQuestion() {
  const absl::MutexLock lock(mutex_);
  is_asking_ = false;
}

void Display::HideBar() {
  if (std::exchange(is_bar_shown_, false)) Write(STDERR_FILENO, "\r\033[K");
}

void Display::DrawBar() {
  if (bar_.empty() || is_in_line_ || !IsTerminal(STDERR_FILENO)) return;
  Write(STDERR_FILENO, "\r" + bar_ + "\033[K");
  is_bar_shown_ = true;
}

std::string Display::EraseUnfinished() {
  const size_t lines = std::exchange(unfinished_shown_, 0);
  return lines == 0 ? "" : absl::StrCat("\r\033[", lines, "A\033[J");
}

std::string Display::DrawUnfinished() {
  unfinished_shown_ = unfinished_.size();
  if (unfinished_.empty()) return "";
  // With wrapping off, each takes one row however wide its characters are.
  return absl::StrCat("\033[?7l", absl::StrJoin(unfinished_, "\n"), "\033[?7h\n");
}

void Display::StartLine() {
  HideBar();
  Write(STDOUT_FILENO, EraseUnfinished());
  if (std::exchange(is_in_line_, false)) Write(STDERR_FILENO, "\n");
}

}  // namespace muster::cli

#include "cli/display.h"

#include <unistd.h>

#include "cli/terminal.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kRemarkInterval = absl::Seconds(30);

}  // namespace

absl::Status Display::Output(std::string_view text) {
  if (text.empty()) return absl::OkStatus();
  const absl::MutexLock lock(mutex_, is_free_);
  HideBar();
  const int error = Write(STDOUT_FILENO, text) ? 0 : errno;
  is_in_line_ = !text.ends_with('\n') && ::isatty(STDOUT_FILENO) == 1;
  DrawBar();
  return error == 0 || error == EPIPE ? absl::OkStatus()
                                      : absl::ErrnoToStatus(error, "cannot write it");
}

void Display::Say(std::string_view text) {
  const absl::MutexLock lock(mutex_, is_free_);
  StartLine();
  cli::Say(text);
  DrawBar();
}

void Display::ShowProgress(const v1::Job& job) {
  const absl::MutexLock lock(mutex_, is_free_);
  const absl::Time now = absl::Now();
  bar_ = progress_.Render(job, now, TerminalColumns(STDERR_FILENO) - 1);
  bar_.empty() ? HideBar() : DrawBar();
  if (bar_.empty() || IsTerminal(STDERR_FILENO) || now - last_remarked_ < kRemarkInterval) return;
  last_remarked_ = now;
  cli::Say(bar_);
}

void Display::Ask(std::string_view question) {
  const absl::MutexLock lock(mutex_);
  StartLine();
  Write(STDERR_FILENO, question);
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

void Display::StartLine() {
  HideBar();
  if (std::exchange(is_in_line_, false)) Write(STDERR_FILENO, "\n");
}

}  // namespace muster::cli

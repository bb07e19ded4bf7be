#include "cli/terminal/terminal_filter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/text/printable.h"

namespace muster::cli {
namespace {

constexpr char kEscape = '\033';
constexpr size_t kMaxSequenceBytes = 64;

bool IsPlain(char byte) { return (byte >= ' ' && byte <= '~') || byte == '\n'; }
bool IsOneOf(char byte, std::string_view bytes) {
  return bytes.find(byte) != std::string_view::npos;
}

size_t LengthOfCharacter(unsigned char lead) { return lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2; }

}  // namespace

std::string TerminalFilter::Add(std::string_view data) {
  std::string out;
  out.reserve(data.size());
  for (size_t i = 0; i < data.size(); ++i) {
    if (state_ == State::kText && held_.empty()) {
      const size_t start = i;
      while (i < data.size() && IsPlain(data[i])) ++i;
      out.append(data, start, i - start);
      if (i == data.size()) break;
    }
    const char byte = data[i];
    // A line's end ends any sequence too, or one stray byte could swallow the rest of a log.
    const bool goes_on =
        state_ == State::kString ? !IsOneOf(byte, "\a\033\r\n") : absl::ascii_isprint(byte);
    if (state_ != State::kText && !goes_on) {
      state_ = State::kText;
      held_.clear();
    }
    if (state_ == State::kText) {
      TakeText(byte, out);
    } else if (state_ == State::kEscape) {
      TakeEscape(byte, out);
    } else if (state_ == State::kControlSequence) {
      TakeControlSequence(byte, out);
    }
  }
  return out;
}

std::string TerminalFilter::Flush() {
  std::string out = state_ == State::kText ? Printable(held_) : "";
  if (has_coloured_ && !shares_screen_) out += "\033[0m";
  *this = TerminalFilter(shares_screen_);
  return out;
}

void TerminalFilter::TakeText(char byte, std::string& out) {
  if (!held_.empty() && (byte & 0xC0) != 0x80) out += Printable(std::exchange(held_, ""));
  if (!absl::ascii_isascii(byte)) {
    held_ += byte;
    if (held_.size() == LengthOfCharacter(held_.front()))
      out += Printable(std::exchange(held_, ""));
  } else if (byte == kEscape) {
    state_ = State::kEscape;
  } else if (IsPlain(byte) || IsOneOf(byte, "\b\t\r")) {
    out += byte;
  }
}

void TerminalFilter::TakeEscape(char byte, std::string& out) {
  if (byte < '0') {  // An intermediate byte, as in ESC ( 0.
    held_ = byte;
    return;
  }
  state_ = State::kText;
  if (!std::exchange(held_, "").empty()) return;
  if (byte == '[') state_ = State::kControlSequence;
  if (IsOneOf(byte, "]PX^_k")) state_ = State::kString;  // ESC k is a title in screen and tmux.
  if (!shares_screen_ && IsOneOf(byte, "78M")) out += {kEscape, byte};
}

void TerminalFilter::TakeControlSequence(char byte, std::string& out) {
  if (byte < '@') {
    if (held_.size() < kMaxSequenceBytes) held_ += byte;
    return;
  }
  state_ = State::kText;
  const std::string parameters = std::exchange(held_, "");
  if (parameters.size() == kMaxSequenceBytes ||
      parameters.find_first_not_of("0123456789;:") != std::string::npos) {
    return;
  }
  // ESC [ 3 J would erase the scrollback.
  if (byte == 'J' && parameters.find('3') != std::string::npos) return;
  if (!IsOneOf(byte, shares_screen_ ? "mA" : "mABCDEFGHJKdfsu")) return;
  has_coloured_ |= byte == 'm';
  absl::StrAppend(&out, "\033[", parameters, std::string_view(&byte, 1));
}

}  // namespace muster::cli

// Streams a user's file as valid UTF-8, without a byte-order mark and with LF for any line end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/os/files.h"
#include "common/text/decode.h"

namespace muster {

inline bool IsBlankText(std::string_view text) {
  return text.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

// Everything throws InputError.
class TextFile {
 public:
  static constexpr size_t kMostRowBytes = 16 << 20;

  explicit TextFile(const std::string& path);

  // The next line, without its end.
  std::optional<std::string> ReadLine();

  // The next 64 KiB or so, cut where a tokenizer would cut anyway. Empty at the end.
  std::string ReadPassage();

  int64_t line() const { return line_; }  // The number of the line that ReadLine gave last.
  double share_read() const;
  bool AtEnd() { return Unread().empty() && !Fill(); }
  const std::string& path() const { return path_; }
  const struct stat& status() const { return status_; }  // When it was opened.

  // "data.csv:12: `problem`".
  [[noreturn]] void FailAt(int64_t line, const std::string& problem) const;

 private:
  std::string_view Unread() const { return std::string_view(text_).substr(taken_); }
  bool Fill();
  void AppendText(std::string_view text);

  std::string path_;
  Fd file_;
  struct stat status_;
  TextDecoder decoder_;
  int64_t offset_ = 0;  // In the file, of what is not decoded yet.
  int64_t decoded_bytes_ = 0;
  int64_t decoded_lines_ = 0;
  bool after_return_ = false;  // A block may end between CR and LF.
  bool at_bad_byte_ = false;
  std::string text_;
  size_t taken_ = 0;
  int64_t line_ = 0;
};

}  // namespace muster

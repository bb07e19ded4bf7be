// Streams a user's file as valid UTF-8, without a byte-order mark and with LF for any line end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/text/decode.h"
#include "common/training/open_file.h"

namespace muster {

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
  const std::string& path() const { return file_.path(); }
  struct stat Status() const { return file_.Status(); }

  // "data.csv:12: `problem`".
  [[noreturn]] void FailAt(int64_t line, const std::string& problem) const;

 private:
  std::string_view Unread() const { return std::string_view(text_).substr(taken_); }
  bool Fill();
  void AppendText(std::string_view text);

  OpenFile file_;
  int64_t size_;
  TextDecoder decoder_;
  int64_t offset_ = 0;  // In the file, of what is not decoded yet.
  int64_t decoded_bytes_ = 0;
  int64_t decoded_lines_ = 0;
  bool after_return_ = false;
  std::string text_;
  size_t taken_ = 0;
  int64_t line_ = 0;
};

}  // namespace muster

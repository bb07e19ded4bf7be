#include "trainer/data/dataset/text_file.h"

#include <fcntl.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "common/training/input_error.h"
#include "common/training/strings.h"
#include "trainer/data/tokenizer/unicode.h"

namespace muster {
namespace {

constexpr size_t kBlockBytes = 64 << 10;

OpenFile OpenData(const std::string& path) {
  try {
    OpenFile file(path, O_RDONLY | O_NONBLOCK);  // A pipe must not hold up its own refusal.
    const mode_t mode = file.Status().st_mode;
    if (S_ISREG(mode)) return file;
    throw InputError(path + (S_ISDIR(mode) ? " is a folder" : " is not a regular file") +
                     ": data must name one file");
  } catch (const std::system_error& error) {
    throw InputError(std::string(error.what()) +
                     ": data must name a file; a relative path starts at the job's workdir");
  }
}

bool IsVisible(char byte) { return byte > ' ' && byte < 0x7F; }

// Before a lone space or after a lone line end, no token spans the cut.
size_t CutPoint(std::string_view text) {
  const auto is_letter = [](unsigned char byte) { return byte > ' '; };
  for (const char gap : {' ', '\n'}) {
    for (size_t at = text.size() - 2; at > text.size() / 2; --at) {
      if (text[at] == gap && is_letter(text[at - 1]) && is_letter(text[at + 1]) &&
          (gap == '\n' || (IsVisible(text[at - 1]) && IsVisible(text[at + 1])))) {
        return gap == ' ' ? at : at + 1;
      }
    }
  }
  size_t at = text.size() - 1;
  while (ContinuesCharacter(text[at])) --at;
  return at;
}

}  // namespace

TextFile::TextFile(const std::string& path)
    : file_(OpenData(path)), size_(file_.Status().st_size) {}

void TextFile::AppendText(std::string_view text) {
  const size_t before = text_.size();
  while (!text.empty()) {
    if (std::exchange(after_return_, false) && text[0] == '\n') text.remove_prefix(1);
    const size_t end = std::min(text.find('\r'), text.size());
    after_return_ = end < text.size();
    text_.append(text.substr(0, end)).append(after_return_ ? "\n" : "");
    text.remove_prefix(end + (after_return_ ? 1 : 0));
  }
  const std::string_view added = std::string_view(text_).substr(before);
  decoded_bytes_ += std::ssize(added);
  decoded_lines_ += std::ranges::count(added.substr(0, added.find('\0')), '\n');
}

bool TextFile::Fill() {
  std::string block(kBlockBytes, '\0');
  block.resize(file_.Read(offset_, block));
  if (block.empty()) return false;
  text_.erase(0, std::exchange(taken_, 0));
  offset_ += std::ssize(block);
  const DecodedText decoded = decoder_.Decode(block, offset_ >= size_);
  AppendText(std::string_view(decoded.text).substr(0, decoded.first_error));
  if (decoded.text.find('\0') != std::string::npos) {
    FailAt(decoded_lines_ + 1,
           "the file is binary (it has a NUL byte), or UTF-16 without a byte-order mark: unpack "
           "it, or save it as UTF-8");
  }
  if (!decoded.is_valid()) {
    FailAt(decoded_lines_ + 1, "this line is not valid UTF-8: save the file as UTF-8");
  }
  return true;
}

std::optional<std::string> TextFile::ReadLine() {
  size_t searched = 0;
  size_t end = 0;
  while ((end = Unread().find('\n', searched)) == std::string_view::npos) {
    searched = Unread().size();
    if (searched > kMostRowBytes || !Fill()) break;
  }
  if (Unread().empty()) return std::nullopt;
  std::string line(Unread().substr(0, end));
  taken_ = std::min(taken_ + line.size() + 1, text_.size());
  ++line_;
  if (line.size() > kMostRowBytes) {
    FailAt(line_,
           "the line is longer than " + SizeText(kMostRowBytes) + ": put each row on its own line");
  }
  return line;
}

std::string TextFile::ReadPassage() {
  while (Unread().size() <= kBlockBytes && Fill()) {
  }
  std::string_view passage = Unread();
  if (passage.size() > kBlockBytes)
    passage = passage.substr(0, CutPoint(passage.substr(0, kBlockBytes)));
  taken_ += passage.size();
  return std::string(passage);
}

double TextFile::share_read() const {
  if (decoded_bytes_ == 0) return 0;
  return (1 - static_cast<double>(Unread().size()) / decoded_bytes_) * offset_ / size_;
}

void TextFile::FailAt(int64_t line, const std::string& problem) const {
  throw InputError(path() + ":" + std::to_string(line) + ": " + problem);
}

}  // namespace muster

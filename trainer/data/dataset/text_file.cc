#include "trainer/data/dataset/text_file.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/text/units.h"
#include "common/text/utf8.h"
#include "common/training/input_error.h"
#include "trainer/data/files.h"

namespace muster {
namespace {

constexpr size_t kBlockBytes = 64 << 10;

Fd OpenData(const std::string& path) {
  // A pipe must not hold up its own refusal.
  Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (file.valid()) return file;
  throw InputError(
      absl::StrCat(FileError("open", path).message(),
                   ": data must name a file; a relative path starts at the job's workdir"));
}

// Before a lone space or after a lone line end, no token spans the cut.
size_t CutPoint(std::string_view text) {
  const auto is_letter = [](unsigned char byte) { return byte > ' '; };
  for (const char gap : {' ', '\n'}) {
    for (size_t at = text.size() - 2; at > text.size() / 2; --at) {
      if (text[at] == gap && is_letter(text[at - 1]) && is_letter(text[at + 1]) &&
          (gap == '\n' ||
           (absl::ascii_isgraph(text[at - 1]) && absl::ascii_isgraph(text[at + 1])))) {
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
    : path_(path), file_(OpenData(path)), status_(OrThrow(StatFile(file_, path))) {
  if (S_ISREG(status_.st_mode)) return;
  throw InputError(path + (S_ISDIR(status_.st_mode) ? " is a folder" : " is not a regular file") +
                   ": data must name one file");
}

void TextFile::AppendText(std::string_view text) {
  if (std::exchange(after_return_, text.ends_with('\r'))) absl::ConsumePrefix(&text, "\n");
  const std::string added = WithLineFeeds(text);
  text_ += added;
  decoded_bytes_ += std::ssize(added);
  decoded_lines_ += std::ranges::count(added.substr(0, added.find('\0')), '\n');
}

bool TextFile::Fill() {
  if (at_bad_byte_) {  // Only now, so that a fault in an earlier row is the one reported.
    FailAt(decoded_lines_ + 1,
           "this line is not valid UTF-8, nor UTF-16 or UTF-32 with a byte-order mark: save the "
           "file as UTF-8");
  }
  const std::string block = OrThrow(ReadAt(file_, offset_, kBlockBytes, path_));
  if (block.empty()) return false;
  text_.erase(0, std::exchange(taken_, 0));
  offset_ += std::ssize(block);
  const DecodedText decoded = decoder_.Decode(block, offset_ >= status_.st_size);
  AppendText(std::string_view(decoded.text).substr(0, decoded.first_error));
  if (decoded.text.find('\0') != std::string::npos) {
    FailAt(decoded_lines_ + 1,
           "the file is binary (it has a NUL byte), or UTF-16 without a byte-order mark: unpack "
           "it, or save it as UTF-8");
  }
  at_bad_byte_ = !decoded.is_valid();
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
    FailAt(line_, "the line is longer than " + FormatBytes(kMostRowBytes) +
                      ": put each row on its own line");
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
  return (1 - static_cast<double>(Unread().size()) / decoded_bytes_) * offset_ / status_.st_size;
}

void TextFile::FailAt(int64_t line, const std::string& problem) const {
  throw InputError(absl::StrCat(path_, ":", line, ": ", problem));
}

}  // namespace muster

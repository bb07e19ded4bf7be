#include "trainer/data/files.h"

#include <stdexcept>

namespace muster {
namespace {

// The base class would add a cause to the message, which already has one.
class FileFailure : public std::system_error {
 public:
  explicit FileFailure(std::string_view message)
      : std::system_error(std::make_error_code(std::errc::io_error)),
        message_(std::string(message)) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it can be copied without throwing.
};

}  // namespace

void OrThrow(const absl::Status& status) {
  if (!status.ok()) throw FileFailure(status.message());
}

void ReadExactly(const Fd& file, int64_t offset, std::span<char> bytes, const fs::path& path) {
  if (OrThrow(ReadInto(file, offset, bytes, path)) == bytes.size()) return;
  OrThrow(FileError("read", path, std::make_error_code(std::errc::no_message_available)));
}

void WriteAt(const Fd& file, int64_t offset, std::string_view bytes, const fs::path& path) {
  const bool is_there = ::lseek(file.get(), offset, SEEK_SET) == offset;
  OrThrow(is_there ? WriteAll(file, bytes, path) : FileError("write", path));
}

ReplacementFile::ReplacementFile(const fs::path& path)
    : path_(path),
      partial_(path.native() + ".partial"),
      file_(OrThrow(OpenFile(partial_, O_WRONLY | O_CREAT | O_TRUNC, 0666))) {}

void ReplaceFile(const fs::path& path, std::string_view content) {
  const ReplacementFile file(path);
  file.Write(content);
  file.Commit();
}

void PrepareFolder(const fs::path& path) {
  OrThrow(MakeFolders(path));
  if (::access(path.c_str(), W_OK) != 0) OrThrow(FileError("write to", path));
}

}  // namespace muster

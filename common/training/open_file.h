// A file descriptor for the trainer's libraries, which report by exception.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace muster {

// Everything throws std::system_error, which names the path.
class OpenFile {
 public:
  OpenFile(std::string path, int flags, int mode = 0);
  OpenFile(OpenFile&& other) noexcept;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  const std::string& path() const { return path_; }

  struct stat Status() const;
  size_t Read(int64_t offset, std::span<char> bytes) const;  // Short only at the end of the file.
  void Write(int64_t offset, std::string_view bytes) const;
  void Truncate(int64_t size) const;
  void Sync() const;

 private:
  void Check(bool succeeded, const char* action) const;

  std::string path_;
  int descriptor_;
};

}  // namespace muster

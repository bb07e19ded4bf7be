#include "trainer/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

namespace muster {
namespace {

[[noreturn]] void Fail(const char* action, const std::string& path) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          std::string("cannot ") + action + " " + path);
}

class OpenFile {
 public:
  OpenFile(const std::string& path, int flags)
      : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) Fail("open", path_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  std::string ReadAll() const {
    std::string contents;
    if (struct stat status{}; fstat(descriptor_, &status) == 0) contents.reserve(status.st_size);
    std::array<char, 1 << 16> buffer{};
    while (const ssize_t count = read(descriptor_, buffer.data(), buffer.size())) {
      if (count < 0) Fail("read", path_);
      contents.append(buffer.data(), count);
    }
    return contents;
  }

  void Write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
      if (count < 0) Fail("write", path_);
      bytes.remove_prefix(count);
    }
  }

  void Sync() const {
    // EINVAL: the file system has no such operation, as some network ones lack for folders.
    if (fsync(descriptor_) != 0 && errno != EINVAL) Fail("write", path_);
  }

 private:
  std::string path_;
  int descriptor_;
};

}  // namespace

std::string ReadFile(const std::string& path) { return OpenFile(path, O_RDONLY).ReadAll(); }

void WriteFile(const std::string& path, std::span<const std::string_view> parts) {
  const std::string partial = path + ".partial";
  const OpenFile file(partial, O_WRONLY | O_CREAT | O_TRUNC);
  for (const std::string_view part : parts) file.Write(part);
  file.Sync();
  if (std::rename(partial.c_str(), path.c_str()) != 0) Fail("replace", path);
  SyncFolder(std::filesystem::absolute(path).parent_path());
}

void WriteFile(const std::string& path, std::string_view contents) {
  WriteFile(path, std::span(&contents, 1));
}

void AppendToFile(const std::string& path, std::string_view contents) {
  OpenFile(path, O_WRONLY | O_CREAT | O_APPEND).Write(contents);
}

void PrepareFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw std::system_error(error, "cannot create the folder " + path);
  if (access(path.c_str(), W_OK) != 0) Fail("write to", path);
}

void SyncFolder(const std::string& path) { OpenFile(path, O_RDONLY | O_DIRECTORY).Sync(); }

}  // namespace muster

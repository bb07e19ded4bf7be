#include "trainer/checkpoint/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

namespace muster {
namespace {

[[noreturn]] void Fail(const char* action, const std::string& path) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          std::string("cannot ") + action + " " + path);
}

}  // namespace

FileHandle::FileHandle(std::string path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) Fail("open", path_);
}

FileHandle::~FileHandle() { close(descriptor_); }

int64_t FileHandle::Size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) Fail("read", path_);
  return status.st_size;
}

std::string FileHandle::ReadAll() const {
  std::string contents;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = read(descriptor_, buffer.data(), buffer.size())) {
    if (count < 0) Fail("read", path_);
    contents.append(buffer.data(), count);
  }
  return contents;
}

void FileHandle::ReadAt(int64_t offset, void* bytes, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t more =
        pread(descriptor_, static_cast<char*>(bytes) + done, count - done, offset + done);
    if (more == 0) errno = ENODATA;
    if (more <= 0) Fail("read", path_);
    done += more;
  }
}

void FileHandle::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0) Fail("write", path_);
    bytes.remove_prefix(count);
  }
}

void FileHandle::Sync() const {
  // EINVAL: the file system has no such operation, as some network ones lack for folders.
  if (fsync(descriptor_) != 0 && errno != EINVAL) Fail("write", path_);
}

ReplacementFile::ReplacementFile(const std::string& path)
    : path_(path), partial_(path + ".partial", O_WRONLY | O_CREAT | O_TRUNC) {}

void ReplacementFile::Commit() const {
  partial_.Sync();
  if (std::rename(partial_.path().c_str(), path_.c_str()) != 0) Fail("replace", path_);
  SyncFolder(std::filesystem::absolute(path_).parent_path());
}

std::string ReadFile(const std::string& path) { return FileHandle(path, O_RDONLY).ReadAll(); }

void WriteFile(const std::string& path, std::string_view contents) {
  const ReplacementFile file(path);
  file.Write(contents);
  file.Commit();
}

void AppendToFile(const std::string& path, std::string_view contents) {
  FileHandle(path, O_WRONLY | O_CREAT | O_APPEND).Write(contents);
}

void PrepareFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw std::system_error(error, "cannot create the folder " + path);
  if (access(path.c_str(), W_OK) != 0) Fail("write to", path);
}

void SyncFolder(const std::string& path) { FileHandle(path, O_RDONLY | O_DIRECTORY).Sync(); }

}  // namespace muster

#include "common/training/open_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>
#include <utility>

namespace muster {

OpenFile::OpenFile(std::string path, int flags, int mode)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, mode)) {
  Check(descriptor_ >= 0, "open");
}

OpenFile::OpenFile(OpenFile&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

struct stat OpenFile::Status() const {
  struct stat status{};
  Check(fstat(descriptor_, &status) == 0, "inspect");
  return status;
}

size_t OpenFile::Read(int64_t offset, std::span<char> bytes) const {
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count = pread(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (count == 0) break;
    Check(count > 0 || errno == EINTR, "read");
    if (count > 0) done += count;
  }
  return done;
}

void OpenFile::Write(int64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    Check(count > 0 || errno == EINTR, "write");
    if (count > 0) done += count;
  }
}

void OpenFile::Truncate(int64_t size) const { Check(ftruncate(descriptor_, size) == 0, "write"); }
void OpenFile::Sync() const { Check(fdatasync(descriptor_) == 0, "write"); }

void OpenFile::Check(bool succeeded, const char* action) const {
  if (succeeded) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          std::string("cannot ") + action + " " + path_);
}

}  // namespace muster

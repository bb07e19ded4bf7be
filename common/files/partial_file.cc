#include "common/files/partial_file.h"

#include <sys/file.h>

#include "common/status/macros.h"

namespace muster {
namespace {

// 0 unless it is a regular file.
int64_t SizeWithoutFollowing(const fs::path& path) {
  struct stat info = {};
  return ::lstat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : 0;
}

}  // namespace

Fd TryLockPartialFile(const fs::path& path, int flags) {
  Fd file(::open(path.c_str(), flags | O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0600));
  struct stat info = {};
  // Its last holder may have moved it into place just now. With a second name, it is not ours.
  const bool is_ours = file.valid() && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 &&
                       IsFileAt(file, path) && ::fstat(file.get(), &info) == 0 &&
                       S_ISREG(info.st_mode) && info.st_nlink == 1;
  return is_ours ? std::move(file) : Fd();
}

absl::StatusOr<PartialFile> PartialFile::Open(const fs::path& path, int64_t keep,
                                              const ByteCounter& count) {
  PartialFile partial(path);
  partial.file_ = TryLockPartialFile(path, O_CREAT);
  const int64_t size = std::min(keep, SizeWithoutFollowing(path));
  if (partial.file_.valid()) {
    RETURN_IF_ERROR(partial.Adopt(size, count));
  } else {
    partial.path_ += "-" + RandomHex(6);
    ASSIGN_OR_RETURN(partial.file_, OpenFile(partial.path_, O_RDWR | O_CREAT | O_EXCL));
    ::flock(partial.file_.get(), LOCK_EX | LOCK_NB);
    // The other file may go away meanwhile; then there is less to start with.
    if (size > 0) partial.AppendFrom(path, size, count).IgnoreError();
    if (partial.size_ < size) {
      partial.hasher_ = Hasher();
      partial.size_ = 0;
      RETURN_IF_ERROR(partial.Adopt(0, count));
    }
  }
  partial.was_resumed_ = partial.size_ > 0;
  return partial;
}

PartialFile::~PartialFile() {
  if (!file_.valid()) return;
  if (path_ == usual_path_) {
    if (SizeWithoutFollowing(path_) == 0) Discard();
    return;
  }
  const Fd usual = TryLockPartialFile(usual_path_);
  const bool is_ahead = usual.valid() && size_ > SizeWithoutFollowing(usual_path_);
  if (!is_ahead || !MoveTo(usual_path_).ok()) Discard();
}

absl::Status PartialFile::Append(std::string_view data) {
  RETURN_IF_ERROR(WriteAll(file_, data, path_));
  hasher_.Update(data);
  size_ += std::ssize(data);
  return absl::OkStatus();
}

void PartialFile::WriteBack() {
  constexpr int64_t kStep = 8 * kMiB;
  if (size_ - written_back_ < kStep) return;
  const int64_t end = size_ / kStep * kStep;
  ::sync_file_range(file_.get(), written_back_, end - written_back_, SYNC_FILE_RANGE_WRITE);
  written_back_ = end;
}

absl::Status PartialFile::AppendFrom(const fs::path& source, int64_t size,
                                     const ByteCounter& count) {
  ASSIGN_OR_RETURN(const Fd input, OpenFile(source, O_RDONLY | O_NONBLOCK));
  if (size_ == 0 && Reflink(input, file_)) return Adopt(size, count);
  while (size_ < size) {
    ASSIGN_OR_RETURN(const std::string data,
                     ReadAt(input, size_, std::min(kMiB, size - size_), source));
    if (data.empty()) break;
    RETURN_IF_ERROR(Append(data));
    if (count) RETURN_IF_ERROR(count(std::ssize(data)));
  }
  return absl::OkStatus();
}

absl::Status PartialFile::Adopt(int64_t size, const ByteCounter& count) {
  while (size_ < size) {
    ASSIGN_OR_RETURN(const std::string data,
                     ReadAt(file_, size_, std::min(kMiB, size - size_), path_));
    if (data.empty()) break;
    hasher_.Update(data);
    size_ += std::ssize(data);
    if (count) RETURN_IF_ERROR(count(std::ssize(data)));
  }
  // Only where needed: ext4 flushes a file on close once it has been truncated to nothing.
  const bool has_more = ::lseek(file_.get(), 0, SEEK_END) > size_;
  if ((has_more && ::ftruncate(file_.get(), size_) != 0) ||
      ::lseek(file_.get(), size_, SEEK_SET) < 0) {
    return FileError("write", path_);
  }
  return absl::OkStatus();
}

void PartialFile::Rename(const fs::path& path) {
  usual_path_ = path;
  const Fd replaced = TryLockPartialFile(path, O_CREAT);
  if (replaced.valid() && ::rename(path_.c_str(), path.c_str()) == 0) path_ = path;
}

absl::Status PartialFile::MoveTo(const fs::path& destination) {
  if (::rename(path_.c_str(), destination.c_str()) != 0) return FileError("write", destination);
  file_.Close();
  return absl::OkStatus();
}

void PartialFile::Discard() {
  if (file_.valid()) ::unlink(path_.c_str());
  file_.Close();
}

}  // namespace muster

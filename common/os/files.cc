#include "common/os/files.h"

#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/os/impersonation.h"
#include "common/os/path_jail.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

// That account may have laid the path. A FIFO must not hold the thread up; and a link to
// /proc/self/fd leads to any file that this process has open, past the folders that guard it.
Fd OpenForAnother(const fs::path& path, int flags, mode_t mode) {
  Fd file(::open(path.c_str(), (flags & ~O_TRUNC) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, mode));
  if (!file.valid()) return file;
  std::error_code ignored;
  if (!IsFileAt(file, fs::read_symlink(absl::StrCat("/proc/self/fd/", file.get()), ignored))) {
    file.Close();
    errno = EACCES;
    return {};
  }
  // Only where needed: ext4 flushes a file on close once it has been truncated to nothing.
  const bool has_content = (flags & O_TRUNC) != 0 && ::lseek(file.get(), 0, SEEK_END) > 0;
  if (has_content && (::ftruncate(file.get(), 0) != 0 || ::lseek(file.get(), 0, SEEK_SET) != 0)) {
    return {};
  }
  return file;
}

}  // namespace

absl::Status FileError(std::string_view action, const fs::path& path) {
  return FileError(action, path, std::error_code(errno, std::generic_category()));
}

absl::Status FileError(std::string_view action, const fs::path& path, std::error_code error) {
  // A local fault must not look like a remote one, which callers retry or report as such.
  const absl::StatusCode code = error == std::errc::no_such_file_or_directory
                                    ? absl::StatusCode::kNotFound
                                    : absl::StatusCode::kInternal;
  return {code,
          absl::StrCat("cannot ", action, " ", Printable(path.native()), ": ", error.message())};
}

absl::StatusOr<Fd> OpenFile(const fs::path& path, int flags, mode_t mode) {
  Fd file = CurrentJail()       ? OpenInJail(path, flags, mode)
            : IsImpersonating() ? OpenForAnother(path, flags, mode)
                                : Fd(::open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!file.valid()) return FileError((flags & O_ACCMODE) == O_RDONLY ? "read" : "write", path);
  return file;
}

absl::StatusOr<std::string> ReadFile(const fs::path& path, int64_t limit) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
  std::string content;
  char buffer[16 * kKiB];
  while (const ssize_t size = TEMP_FAILURE_RETRY(::read(file.get(), buffer, sizeof buffer))) {
    if (size < 0) return FileError("read", path);
    content.append(buffer, size);
    if (std::ssize(content) > limit) {
      return absl::OutOfRangeError(absl::StrCat(
          Printable(path.native()), " is larger than the limit of ", FormatBytes(limit)));
    }
  }
  return content;
}

absl::StatusOr<struct stat> StatFile(const Fd& file, const fs::path& path) {
  struct stat info = {};
  if (::fstat(file.get(), &info) != 0) return FileError("read", path);
  return info;
}

absl::StatusOr<size_t> ReadInto(const Fd& file, int64_t offset, std::span<char> bytes,
                                const fs::path& path) {
  size_t filled = 0;
  while (filled < bytes.size()) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        ::pread(file.get(), bytes.data() + filled, bytes.size() - filled, offset + filled));
    if (got < 0) return FileError("read", path);
    if (got == 0) break;
    filled += got;
  }
  return filled;
}

absl::StatusOr<std::string> ReadAt(const Fd& file, int64_t offset, int64_t size,
                                   const fs::path& path) {
  ASSIGN_OR_RETURN(const struct stat info, StatFile(file, path));
  std::string data(std::clamp<int64_t>(info.st_size - offset, 0, size), '\0');
  ASSIGN_OR_RETURN(const size_t filled, ReadInto(file, offset, data, path));
  data.resize(filled);
  return data;
}

absl::Status WriteAll(const Fd& file, std::string_view data, const fs::path& path) {
  while (!data.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file.get(), data.data(), data.size()));
    if (written < 0) return FileError("write", path);
    data.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status WriteToFile(const fs::path& path, std::string_view data, int how, mode_t mode) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | how, mode));
  return WriteAll(file, data, path);
}

int64_t FileSize(const fs::path& path) {
  struct stat info = {};
  return ::stat(path.c_str(), &info) == 0 ? info.st_size : 0;
}

bool IsFileAt(const Fd& file, const fs::path& path) {
  struct stat opened = {};
  struct stat named = {};
  return ::fstat(file.get(), &opened) == 0 && ::lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

std::vector<fs::path> ListFolder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  return entries;
}

absl::Status TruncateFile(const Fd& file, int64_t size, const fs::path& path) {
  return ::ftruncate(file.get(), size) == 0 ? absl::OkStatus() : FileError("write", path);
}

absl::Status SyncFile(const Fd& file, const fs::path& path) {
  // EINVAL: the file system has no such operation, as some network ones lack for folders.
  return ::fsync(file.get()) == 0 || errno == EINVAL ? absl::OkStatus() : FileError("flush", path);
}

absl::Status SyncPath(const fs::path& path) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
  return SyncFile(file, path);
}

absl::Status CommitFile(const Fd& file, const fs::path& temporary, const fs::path& path) {
  RETURN_IF_ERROR(SyncFile(file, temporary));
  if (::rename(temporary.c_str(), path.c_str()) != 0) return FileError("write", path);
  return SyncPath(fs::absolute(path).parent_path());
}

absl::Status WritePrivateFile(const fs::path& path, std::string_view content) {
  const fs::path temporary = path.native() + ".new";
  ::unlink(temporary.c_str());
  ASSIGN_OR_RETURN(const Fd file, OpenFile(temporary, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(WriteAll(file, content, temporary));
  return CommitFile(file, temporary, path);
}

absl::Status MakeFolders(const fs::path& path, mode_t mode) {
  if (CurrentJail()) {
    return MakeFoldersInJail(path, mode) ? absl::OkStatus() : FileError("make the folder", path);
  }
  if (::mkdir(path.c_str(), mode) == 0) return absl::OkStatus();
  if (errno == ENOENT && path.has_parent_path()) {
    RETURN_IF_ERROR(MakeFolders(path.parent_path(), path.has_filename() ? 0777 : mode));
    if (::mkdir(path.c_str(), mode) == 0) return absl::OkStatus();
  }
  const std::error_code error(errno, std::generic_category());
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return absl::OkStatus();
  return FileError("make the folder", path, error);
}

bool Reflink(const Fd& from, const Fd& to) { return ::ioctl(to.get(), FICLONE, from.get()) == 0; }

absl::Status CopyFile(const fs::path& from, const fs::path& to) {
  ASSIGN_OR_RETURN(const Fd source, OpenFile(from, O_RDONLY));
  ASSIGN_OR_RETURN(const Fd copy, OpenFile(to, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW));
  if (Reflink(source, copy)) return absl::OkStatus();
  for (int64_t offset = 0;; offset += kMiB) {
    ASSIGN_OR_RETURN(const std::string data, ReadAt(source, offset, kMiB, from));
    RETURN_IF_ERROR(WriteAll(copy, data, to));
    if (std::ssize(data) < kMiB) return absl::OkStatus();
  }
}

void RemoveAll(const fs::path& path) {
  if (CurrentJail()) return RemoveInJail(path);
  std::error_code error;
  if (fs::is_directory(fs::symlink_status(path, error))) {
    ::chmod(path.c_str(), 0700);
    for (fs::directory_iterator it(path, error), end; it != end; it.increment(error)) {
      RemoveAll(it->path());
    }
  }
  fs::remove(path, error);
}

absl::StatusOr<Fd> LockStateFolder(const fs::path& folder, std::string_view daemon) {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  const fs::path path = folder / "lock";
  ASSIGN_OR_RETURN(Fd lock, OpenFile(path, O_RDWR | O_CREAT));
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock", path);
    return absl::FailedPreconditionError(
        absl::StrCat("the state folder ", Printable(folder.native()), " is in use by process ",
                     absl::StripAsciiWhitespace(ReadFile(path, kKiB).value_or("")),
                     "; stop that one, or give this ", daemon, " another --state-dir"));
  }
  RETURN_IF_ERROR(TruncateFile(lock, 0, path));
  RETURN_IF_ERROR(WriteAll(lock, absl::StrCat(::getpid(), "\n"), path));
  return lock;
}

}  // namespace muster

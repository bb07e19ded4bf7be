#include "common/files/scan.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

FileStamp ToStamp(const struct stat& info) {
  return {info.st_ino, info.st_size, UnixNanos(info.st_mtim)};
}

LocalFile RegularFile(const fs::path& location, const std::string& path, const struct stat& info) {
  LocalFile file = {
      .location = location, .stamp = ToStamp(info), .changed_nanos = UnixNanos(info.st_ctim)};
  file.entry.set_path(path);
  file.entry.set_digest("");
  file.entry.set_size_bytes(info.st_size);
  file.entry.set_mode(info.st_mode & 0777);
  return file;
}

class Scanner {
 public:
  Scanner(const fs::path& root, const ScanOptions& options) : root_(root), options_(options) {}

  absl::Status Visit(const std::string& path) {
    if (std::ssize(scan.files) >= kMaxTreeEntries) {
      return absl::OutOfRangeError(absl::StrCat(Printable(root_.native()), " holds more than ",
                                                kMaxTreeEntries, " files, which is the limit"));
    }
    const fs::path location = root_ / path;
    struct stat info = {};
    if (::lstat(location.c_str(), &info) != 0) {
      return errno == ENOENT || errno == ENOTDIR ? absl::OkStatus() : FileError("read", location);
    }
    if (!path.empty() && options_.skip && options_.skip(path, info)) return absl::OkStatus();
    std::error_code ignored;
    if (S_ISLNK(info.st_mode)) {
      VisitLink(path, fs::read_symlink(location, ignored));
    } else if (!MayAccess(location, R_OK)) {
      LeaveOut(path, "not readable");
    } else if (S_ISDIR(info.st_mode)) {
      return VisitFolder(path);
    } else if (S_ISREG(info.st_mode)) {
      scan.files[path] = RegularFile(location, path, info);
    } else {
      LeaveOut(path, "not a regular file");
    }
    return absl::OkStatus();
  }

  FolderScan scan;

 private:
  absl::Status VisitFolder(const std::string& path) {
    const fs::path location = root_ / path;
    const bool is_start = path == options_.under || path.empty();
    if (!is_start && options_.skip_folder && options_.skip_folder(location)) {
      return absl::OkStatus();
    }
    // Another account's link may lead, through this process's /proc, past a closed folder.
    if (IsImpersonating() && !OpenFile(location, O_PATH).ok()) {
      LeaveOut(path.empty() ? "." : path, "not readable");
      return absl::OkStatus();
    }
    const size_t before = scan.files.size();
    std::error_code error;
    for (fs::directory_iterator it(location, error), end; it != end; it.increment(error)) {
      const std::string child = (fs::path(path) / it->path().filename()).native();
      absl::Status status = Visit(child);
      if (status.ok()) continue;
      if (!options_.goes_on) return status;
      if (!absl::IsOutOfRange(status)) {
        LeaveOut(child, "not readable");
        continue;
      }
      // The innermost folder that has much of them is to blame.
      if (std::cmp_less(scan.files.size() - before, kMaxTreeEntries / 4)) return status;
      std::erase_if(scan.files, [&](const auto& file) { return IsUnder(file.first, path); });
      LeaveOut(path, kTooManyFiles);
      return path.empty() ? status : absl::OkStatus();
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      return FileError("read", location, error);
    }
    if (scan.files.size() == before && !is_start) Add(path).set_folder(true);
    return absl::OkStatus();
  }

  void VisitLink(const std::string& path, fs::path target) {
    // An absolute link into the folder would dangle in a copy, so it becomes a relative one.
    if (target.is_absolute()) target = target.lexically_relative((root_ / path).parent_path());
    if (IsSafeLink(path, target.native())) return Add(path).set_link_target(target.native());
    LeaveOut(path, "a link that leads out of the folder");
  }

  v1::FileEntry& Add(const std::string& path) {
    v1::FileEntry& entry = scan.files[path].entry;
    entry.set_path(path);
    return entry;
  }

  void LeaveOut(std::string_view path, std::string_view why) {
    scan.left_out.push_back(absl::StrCat(Printable(path), " (", why, ")"));
    if (options_.on_left_out) options_.on_left_out(path, why);
  }

  const fs::path& root_;
  const ScanOptions& options_;
};

}  // namespace

FileStamp StampOf(const fs::path& path) {
  struct stat info = {};
  return ::stat(path.c_str(), &info) == 0 ? ToStamp(info) : FileStamp();
}

void SetModifiedTime(const fs::path& path, int64_t nanos) {
  const timespec times[] = {{.tv_nsec = UTIME_OMIT}, absl::ToTimespec(absl::FromUnixNanos(nanos))};
  ::utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW);
}

absl::StatusOr<FolderScan> ScanFolder(const fs::path& root, const ScanOptions& options) {
  Scanner scanner(root, options);
  RETURN_IF_ERROR(scanner.Visit(options.under == "." ? "" : options.under));
  return std::move(scanner.scan);
}

absl::StatusOr<LocalFile> ScanFile(const fs::path& location, const std::string& path) {
  struct stat info = {};
  if (::stat(location.c_str(), &info) != 0) return FileError("read", location);
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(location.native()), " is not a regular file"));
  }
  return RegularFile(location, path, info);
}

int64_t BytesToHash(const LocalFiles& files) {
  int64_t bytes = 0;
  for (const auto& [path, file] : files) bytes += NeedsHashing(file) ? file.entry.size_bytes() : 0;
  return bytes;
}

absl::Status HashFile(LocalFile& file, const ByteCounter& count) {
  ASSIGN_OR_RETURN(const Fd input, OpenFile(file.location, O_RDONLY));
  Hasher hasher;
  // Only up to the scanned size: a file that grows meanwhile, such as a log, is cut there.
  const int64_t size = file.entry.size_bytes();
  for (int64_t offset = 0; offset < size; offset += kMiB) {
    ASSIGN_OR_RETURN(const std::string data,
                     ReadAt(input, offset, std::min(kMiB, size - offset), file.location));
    hasher.Update(data);
    if (count) RETURN_IF_ERROR(count(std::ssize(data)));
  }
  file.entry.set_digest(hasher.Finish());
  return absl::OkStatus();
}

Tree TreeOf(const LocalFiles& files) {
  Tree tree;
  for (const auto& [path, file] : files) tree.emplace_hint(tree.end(), path, file.entry);
  return tree;
}

}  // namespace muster

#include "common/files/scan.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "absl/strings/str_cat.h"
#include "common/files/batches.h"
#include "common/files/digest.h"
#include "common/os/impersonation.h"
#include "common/os/parallel.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr int64_t kHashedAtOnce = 256 * kKiB;  // It stays in the processor's cache.

FileStamp ToStamp(const struct stat& info) {
  return {info.st_ino, info.st_size, UnixNanos(info.st_mtim)};
}

LocalFile RegularFile(fs::path location, const std::string& path, const struct stat& info) {
  LocalFile file = {.location = std::move(location),
                    .stamp = ToStamp(info),
                    .changed_nanos = UnixNanos(info.st_ctim)};
  file.entry.set_path(path);
  file.entry.set_digest("");
  file.entry.set_size_bytes(info.st_size);
  file.entry.set_mode(info.st_mode & 0777);
  return file;
}

absl::StatusOr<std::vector<std::string>> SortedNames(const Fd& folder, const fs::path& location) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      ::fdopendir(::fcntl(folder.get(), F_DUPFD_CLOEXEC, 0)), ::closedir);
  if (!listing) return FileError("read", location);
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = ::readdir(listing.get()); errno = 0) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0 && errno != ENOENT) return FileError("read", location);
  std::ranges::sort(names);
  return names;
}

class Scanner {
 public:
  Scanner(const fs::path& root, const ScanOptions& options) : root_(root), options_(options) {}

  // `name` leads to it from the open `folder`.
  absl::Status Visit(const std::string& path, int folder, const char* name) {
    if (std::ssize(scan.files) >= kMaxTreeEntries) {
      return absl::OutOfRangeError(absl::StrCat(Printable(root_.native()), " holds more than ",
                                                kMaxTreeEntries, " files, which is the limit"));
    }
    fs::path location = root_ / path;
    struct stat info = {};
    if (::fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
      return errno == ENOENT || errno == ENOTDIR ? absl::OkStatus() : FileError("read", location);
    }
    if (!path.empty() && options_.skip && options_.skip(path, info)) return absl::OkStatus();
    std::error_code ignored;
    if (S_ISLNK(info.st_mode)) {
      VisitLink(path, fs::read_symlink(location, ignored));
    } else if (!IsOwnAndReadable(info) && !MayAccess(location, R_OK)) {
      LeaveOut(path, "not readable");
    } else if (S_ISDIR(info.st_mode)) {
      return VisitFolder(path);
    } else if (S_ISREG(info.st_mode)) {
      scan.files.emplace_hint(scan.files.end(), path, RegularFile(std::move(location), path, info));
    } else {
      LeaveOut(path, "not a regular file");
    }
    return absl::OkStatus();
  }

  FolderScan scan;

 private:
  bool IsOwnAndReadable(const struct stat& info) const {
    return info.st_uid == uid_ && (info.st_mode & S_IRUSR) != 0;
  }

  absl::Status VisitFolder(const std::string& path) {
    const fs::path location = root_ / path;
    const bool is_start = path == options_.under || path.empty();
    if (!is_start && options_.skip_folder && options_.skip_folder(location)) {
      return absl::OkStatus();
    }
    const absl::StatusOr<Fd> folder = OpenFile(location, O_RDONLY | O_DIRECTORY);
    if (absl::IsNotFound(folder.status())) return absl::OkStatus();
    // Another account's link may lead, through this process's /proc, past a closed folder.
    if (!folder.ok() && IsImpersonating()) {
      LeaveOut(path.empty() ? "." : path, "not readable");
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(folder.status());
    ASSIGN_OR_RETURN(const std::vector<std::string> names, SortedNames(*folder, location));
    const size_t before = scan.files.size();
    for (const std::string& name : names) {
      const std::string child = path.empty() ? name : absl::StrCat(path, "/", name);
      absl::Status status = Visit(child, folder->get(), name.c_str());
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
  const uid_t uid_ = ::geteuid();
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

void SetModifiedTime(const Fd& file, int64_t nanos) {
  const timespec times[] = {{.tv_nsec = UTIME_OMIT}, absl::ToTimespec(absl::FromUnixNanos(nanos))};
  ::futimens(file.get(), times);
}

absl::StatusOr<FolderScan> ScanFolder(const fs::path& root, const ScanOptions& options) {
  Scanner scanner(root, options);
  const std::string start = options.under == "." ? "" : options.under;
  RETURN_IF_ERROR(scanner.Visit(start, AT_FDCWD, (root / start).c_str()));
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
  // Only up to the scanned size: a file that grows meanwhile, such as a log, is cut there.
  const int64_t size = file.entry.size_bytes();
  if (file.content) {
    file.entry.set_digest(DigestOf(*file.content));
    return count ? count(size) : absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Fd input, OpenFile(file.location, O_RDONLY));
  Hasher hasher;
  std::string buffer(std::min(kHashedAtOnce, size), '\0');
  for (int64_t offset = 0; offset < size; offset += kHashedAtOnce) {
    const std::span<char> room(buffer.data(), std::min(kHashedAtOnce, size - offset));
    ASSIGN_OR_RETURN(const size_t filled, ReadInto(input, offset, room, file.location));
    hasher.Update({buffer.data(), filled});
    if (count) RETURN_IF_ERROR(count(static_cast<int64_t>(filled)));
  }
  file.entry.set_digest(hasher.Finish());
  return absl::OkStatus();
}

absl::Status HashFiles(LocalFiles& files, const ByteCounter& count,
                       const HashedListener& on_hashed) {
  std::vector<LocalFile*> unknown;
  for (auto& [path, file] : files) {
    if (NeedsHashing(file)) unknown.push_back(&file);
  }
  const auto batches = SplitIntoBatches(unknown, {.count = 256, .bytes = 16 * kMiB},
                                        [](const LocalFile* file) { return file->stamp.size; });
  return ParallelFor(batches.size(), [&](size_t i) {
    for (LocalFile* file : batches[i]) RETURN_IF_ERROR(HashFile(*file, count));
    if (on_hashed) on_hashed(batches[i]);
    return absl::OkStatus();
  });
}

std::string SerializeFiles(const LocalFiles& files) {
  std::string serialized;
  for (const auto& [path, file] : files) AppendSerialized(file.entry, serialized);
  return serialized;
}

Tree TreeOf(const LocalFiles& files) {
  Tree tree;
  for (const auto& [path, file] : files) tree.emplace_hint(tree.end(), path, file.entry);
  return tree;
}

}  // namespace muster

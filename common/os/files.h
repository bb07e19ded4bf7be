// File operations that report failure as a Status which names the path.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/os/fd.h"

namespace muster {

namespace fs = std::filesystem;

// "cannot ACTION PATH: CAUSE", from errno or from `error`.
absl::Status FileError(std::string_view action, const fs::path& path);
absl::Status FileError(std::string_view action, const fs::path& path, std::error_code error);

// open(2), always with O_CLOEXEC.
absl::StatusOr<Fd> OpenFile(const fs::path& path, int flags, mode_t mode = 0600);

// Reads a whole file or pipe. OUT_OF_RANGE past `limit` bytes.
absl::StatusOr<std::string> ReadFile(const fs::path& path, int64_t limit);

// Up to `size` bytes; fewer only at the end of the file. `path` is for the error message.
absl::StatusOr<std::string> ReadAt(const Fd& file, int64_t offset, int64_t size,
                                   const fs::path& path);
absl::StatusOr<size_t> ReadInto(const Fd& file, int64_t offset, std::span<char> bytes,
                                const fs::path& path);
absl::Status WriteAll(const Fd& file, std::string_view data, const fs::path& path);
absl::Status TruncateFile(const Fd& file, int64_t size, const fs::path& path);
absl::StatusOr<struct stat> StatFile(const Fd& file, const fs::path& path);

// Opens, writes and closes, with no flush. `how` is O_TRUNC, O_APPEND or O_EXCL.
absl::Status WriteToFile(const fs::path& path, std::string_view data, int how = O_TRUNC,
                         mode_t mode = 0600);

// For the times in a `struct stat`.
inline int64_t UnixNanos(const timespec& time) {
  return absl::ToUnixNanos(absl::TimeFromTimespec(time));
}

// 0 if the file is missing.
int64_t FileSize(const fs::path& path);

// Whether `path` still names the open file, which matters once a lock on it has been granted.
bool IsFileAt(const Fd& file, const fs::path& path);

// A folder's entries, in no order; none if it cannot be read.
std::vector<fs::path> ListFolder(const fs::path& folder);

// Flushes a file's content, or a folder's entries, to the disk.
absl::Status SyncPath(const fs::path& path);
absl::Status SyncFile(const Fd& file, const fs::path& path);

// Flushes `file`, which is open at `temporary`, and renames it to `path` durably.
absl::Status CommitFile(const Fd& file, const fs::path& temporary, const fs::path& path);

// Replaces the file with one of mode 0600. After a crash it is either the old or the new one.
absl::Status WritePrivateFile(const fs::path& path, std::string_view content);

// Makes the folder and its parents. Only a new last component gets `mode`.
absl::Status MakeFolders(const fs::path& path, mode_t mode = 0777);

// Gives `to` all of the content of `from` without copying any. False where the file system cannot.
bool Reflink(const Fd& from, const Fd& to);

// Makes an independent copy, by reflink where the file system can.
absl::Status CopyFile(const fs::path& from, const fs::path& to);

// Removes a file or a folder with its contents, read-only ones too. Best effort.
void RemoveAll(const fs::path& path);

// Makes a daemon's state folder and locks it for as long as the result is open.
absl::StatusOr<Fd> LockStateFolder(const fs::path& folder, std::string_view daemon);

}  // namespace muster

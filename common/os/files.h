// File operations that report failure as a Status which names the path.
#pragma once

#include <fcntl.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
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
absl::Status WriteAll(const Fd& file, std::string_view data, const fs::path& path);

// 0 if the file is missing.
int64_t FileSize(const fs::path& path);

// Whether `path` still names the open file, which matters once a lock on it has been granted.
bool IsFileAt(const Fd& file, const fs::path& path);

// A folder's entries, in no order; none if it cannot be read.
std::vector<fs::path> ListFolder(const fs::path& folder);

// Flushes a file's content, or a folder's entries, to the disk.
absl::Status SyncPath(const fs::path& path);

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

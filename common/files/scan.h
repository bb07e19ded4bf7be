// Lists and hashes the files of a folder on this machine.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/tree.h"
#include "common/os/files.h"

namespace muster {

// Changes whenever a file is rewritten or replaced, so an equal stamp spares reading it.
struct FileStamp {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_nanos = 0;

  bool operator==(const FileStamp&) const = default;
};

// Of the file that `path` leads to; all zero if there is none.
FileStamp StampOf(const fs::path& path);

// Never through a link. Best effort.
void SetModifiedTime(const fs::path& path, int64_t nanos);
void SetModifiedTime(const Fd& file, int64_t nanos);

struct LocalFile {
  v1::FileEntry entry;  // A regular file's digest is empty until it is hashed.
  fs::path location;
  FileStamp stamp;
  int64_t changed_nanos = 0;                   // The ctime, which no program can set back.
  std::shared_ptr<const std::string> content;  // If it has been read; `location` is then not.
};

// By path in the tree.
using LocalFiles = std::map<std::string, LocalFile>;

inline constexpr std::string_view kTooManyFiles = "too many files";

struct FolderScan {
  LocalFiles files;
  std::vector<std::string> left_out;  // "data (a link that leads out of the folder)"
};

struct ScanOptions {
  // Only this path under the root. If it is missing, the scan is empty.
  std::string under = ".";
  // Returns true for a folder to pass over.
  std::function<bool(const fs::path& folder)> skip_folder;
  // The same for any entry, by its path in the tree. A folder comes before what it holds.
  std::function<bool(const std::string& path, const struct stat& info)> skip;
  // Leaves out a folder that cannot be read or that goes past the limit, and does not fail.
  bool goes_on = false;
  // Hears of each entry of FolderScan::left_out.
  std::function<void(std::string_view path, std::string_view why)> on_left_out;
};

// Never follows a link. OUT_OF_RANGE past kMaxTreeEntries.
absl::StatusOr<FolderScan> ScanFolder(const fs::path& root, const ScanOptions& options = {});

// The regular file that `location` leads to, to be listed as `path`.
absl::StatusOr<LocalFile> ScanFile(const fs::path& location, const std::string& path);

// Called with the size of each piece of work. A failure that it returns ends the work.
using ByteCounter = std::function<absl::Status(int64_t bytes)>;

inline bool NeedsHashing(const LocalFile& file) {
  return file.entry.has_digest() && file.entry.digest().empty();
}
int64_t BytesToHash(const LocalFiles& files);

// Fills in the file's digest.
absl::Status HashFile(LocalFile& file, const ByteCounter& count = nullptr);
// The same for each file that needs it, on several threads. `count` must be thread-safe, and so
// must `on_hashed`, which hears of each few files that are done.
using HashedListener = std::function<void(std::span<LocalFile* const>)>;
absl::Status HashFiles(LocalFiles& files, const ByteCounter& count,
                       const HashedListener& on_hashed = nullptr);

Tree TreeOf(const LocalFiles& files);
// As SerializeTree(TreeOf(files)), with no copy in between.
std::string SerializeFiles(const LocalFiles& files);

}  // namespace muster

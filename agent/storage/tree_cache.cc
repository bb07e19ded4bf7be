// A tree is DIGEST/files, and is whole once DIGEST/record exists. That holds the boot's id, the
// size of all files and of the copied ones, and the path of each folder, all ended by a NUL. Its
// atime is the tree's last use, and each pin is a hard link to it.
#include "agent/storage/tree_cache.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "agent/hardware/host.h"
#include "common/files/file_kinds.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr absl::Duration kBuildWaitSlice = absl::Milliseconds(200);
// The start of 2020. A folder loses this time when anything in it is deleted, added or replaced.
constexpr int64_t kFolderSealNanos = 1'577'836'800'000'000'000;
constexpr std::string_view kEnd("\0", 1);

struct TreeRecord {
  int64_t bytes = 0;
  int64_t copied_bytes = 0;
  std::vector<std::string> folders;
};

// Nothing is flushed, so a tree does not outlast the boot.
std::optional<TreeRecord> ReadTreeRecord(const fs::path& tree) {
  // Without a trace in its atime, which would count as a use.
  const absl::StatusOr<Fd> file = OpenFile(tree / "record", O_RDONLY | O_NOATIME);
  const std::string text = file.ok() ? ReadAt(*file, 0, kMaxTreeBytes, tree).value_or("") : "";
  const std::vector<std::string_view> fields = absl::StrSplit(text, '\0');
  TreeRecord record;
  if (fields.size() < 4 || fields[0] != BootId() || !absl::SimpleAtoi(fields[1], &record.bytes) ||
      !absl::SimpleAtoi(fields[2], &record.copied_bytes)) {
    return std::nullopt;
  }
  record.folders.assign(fields.begin() + 3, fields.end() - 1);
  return record;
}

// No job can write to a tree, but a clean-up of the disk may have deleted a part of it.
std::optional<TreeRecord> RecordIfWhole(const fs::path& tree) {
  std::optional<TreeRecord> record = ReadTreeRecord(tree);
  const auto is_sealed = [&](const std::string& folder) {
    struct stat info = {};
    return ::lstat(absl::StrCat(tree.native(), "/files/", folder).c_str(), &info) == 0 &&
           S_ISDIR(info.st_mode) && UnixNanos(info.st_mtim) == kFolderSealNanos;
  };
  return record && std::ranges::all_of(record->folders, is_sealed) ? record : std::nullopt;
}

absl::Status SealTree(const fs::path& place, const Tree& tree, int64_t copied_bytes) {
  std::set<std::string_view> folders = {""};
  int64_t bytes = 0;
  for (const auto& [path, entry] : tree) {
    bytes += entry.size_bytes();
    std::string_view folder = entry.folder() ? path : ParentOf(path);
    while (folders.insert(folder).second) folder = ParentOf(folder);
  }
  std::string text = absl::StrCat(BootId(), kEnd, bytes, kEnd, copied_bytes, kEnd);
  for (const std::string_view folder : folders) {
    SetModifiedTime(place / "files" / folder, kFolderSealNanos);
    absl::StrAppend(&text, folder, kEnd);
  }
  return WritePrivateFile(place / "record", text);
}

}  // namespace

bool TreeCache::MayHave(const std::string& digest) const {
  return ::access((folder_ / digest / "record").c_str(), F_OK) == 0;
}

std::optional<TreeCache::Pinned> TreeCache::Pin(const std::string& digest, const std::string& top,
                                                const fs::path& mount_point) {
  const FolderEntry pin = EntryAt(mount_point / kPinName);
  const RevertToSelf agent;
  const fs::path place = folder_ / digest;
  const fs::path record_path = place / "record";
  if (const absl::MutexLock lock(mutex_);
      ::linkat(AT_FDCWD, record_path.c_str(), pin.folder.get(), pin.name.c_str(), 0) != 0) {
    return std::nullopt;
  }
  const std::optional<TreeRecord> record = RecordIfWhole(place);
  if (!record || !std::ranges::binary_search(record->folders, top)) {
    ::unlinkat(pin.folder.get(), pin.name.c_str(), 0);
    return std::nullopt;
  }
  const timespec times[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
  ::utimensat(AT_FDCWD, record_path.c_str(), times, 0);
  return Pinned{fs::absolute(place / "files" / top), record->bytes};
}

absl::Status TreeCache::Build(
    const std::string& digest, const Tree& tree, const Transfer& transfer,
    const std::function<absl::StatusOr<int64_t>(const fs::path&)>& place) {
  const RevertToSelf agent;
  for (bool is_mine = false; !is_mine;) {
    RETURN_IF_ERROR(transfer.CheckIsWanted());
    const absl::MutexLock lock(mutex_);
    is_mine = building_.insert(digest).second;
    if (!is_mine) build_ended_.WaitWithTimeout(&mutex_, kBuildWaitSlice);
  }
  const absl::Cleanup release = [&] {
    const absl::MutexLock lock(mutex_);
    building_.erase(digest);
    build_ended_.SignalAll();
  };
  const fs::path folder = folder_ / digest;
  if (RecordIfWhole(folder)) return absl::OkStatus();
  if (std::error_code ignored; fs::exists(folder, ignored)) {
    absl::ReleasableMutexLock lock(mutex_);
    const std::optional<fs::path> aside = SetAsideUnlessPinned(folder);
    lock.Release();
    if (!aside) return absl::OkStatus();
    RemoveAll(*aside);
  }
  RETURN_IF_ERROR(MakeFolders(folder_, 0700));
  const absl::StatusOr<int64_t> copied_bytes = place(folder / "files");
  absl::Status status =
      copied_bytes.ok() ? SealTree(folder, tree, *copied_bytes) : copied_bytes.status();
  if (!status.ok()) RemoveAll(folder);
  return status;
}

bool TreeCache::IsOnDiskOf(const fs::path& folder) const {
  const RevertToSelf agent;
  struct stat own = {};
  struct stat other = {};
  return MakeFolders(folder_, 0700).ok() && ::stat(folder_.c_str(), &own) == 0 &&
         ::stat(folder.c_str(), &other) == 0 && own.st_dev == other.st_dev;
}

void TreeCache::List(std::vector<CacheItem>& items) const {
  for (const fs::path& tree : ListFolder(folder_)) {
    const std::optional<TreeRecord> record = ReadTreeRecord(tree);
    struct stat info = {};
    if (!record || !IsDigest(tree.filename().native()) ||
        ::lstat((tree / "record").c_str(), &info) != 0) {
      items.push_back({tree, absl::InfinitePast(), 0, /*is_idle=*/true, /*is_tree=*/true});
      continue;
    }
    items.push_back({tree, absl::TimeFromTimespec(info.st_atim), record->copied_bytes,
                     /*is_idle=*/info.st_nlink == 1, /*is_tree=*/true});
  }
}

bool TreeCache::Remove(const fs::path& path) {
  absl::ReleasableMutexLock lock(mutex_);
  const std::optional<fs::path> aside =
      building_.contains(path.filename()) ? std::nullopt : SetAsideUnlessPinned(path);
  lock.Release();
  if (aside) RemoveAll(*aside);
  return aside.has_value();
}

std::optional<fs::path> TreeCache::SetAsideUnlessPinned(const fs::path& path) {
  if (!IsDigest(path.filename().native())) return path;
  std::error_code ignored;
  if (fs::hard_link_count(path / "record", ignored) != 1 && ReadTreeRecord(path))
    return std::nullopt;
  const fs::path aside = folder_ / (".deleted-" + RandomHex(6));
  return ::rename(path.c_str(), aside.c_str()) == 0 ? std::optional(aside) : std::nullopt;
}

}  // namespace muster

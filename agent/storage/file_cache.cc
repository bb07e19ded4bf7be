// Each file is named by its digest. Its atime is its last use, and its mtime is a seal: no job
// should be able to write to it, but one that is not confined can, and then breaks the seal.
#include "agent/storage/file_cache.h"

#include <sys/sendfile.h>
#include <sys/stat.h>

#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "agent/hardware/host.h"
#include "common/files/unpack.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// Small enough that an attempt which needs one file of another's batch does not wait long.
constexpr size_t kFilesPerBatch = 1000;
constexpr int64_t kBytesPerBatch = 256 * kMiB;
constexpr absl::Duration kWaitSlice = absl::Milliseconds(200);
constexpr int64_t kDiskLeftFree = 2 * kGiB;  // For jobs' own files.
// The folder of a job that has just ended takes a moment to go, and holds its inputs until then.
constexpr int kWaitSlicesForRoom = 15;

// A copy lets a script change or delete its input, and a link saves time and room. So a file is
// linked if it is large, and a whole input if its small files come to much. Each is one mount.
constexpr int64_t kLargestCopiedInput = 16 * kMiB;
constexpr int64_t kMostCopiedOfInput = 256 * kMiB;
constexpr size_t kMostLinkedFiles = 256;

// Even seconds in 2020, which every file system can store. It differs from file to file, because
// `cp -p` of one over another would carry it along.
timespec SealOf(const std::string& digest) {
  constexpr time_t kStartOf2020 = 1'577'836'800;
  return {.tv_sec = kStartOf2020 + 2 * (std::stol(digest.substr(0, 6), nullptr, 16) % 15'000'000)};
}

bool IsSealed(const struct stat& info, const std::string& digest) {
  return S_ISREG(info.st_mode) && info.st_mtim.tv_sec == SealOf(digest).tv_sec &&
         info.st_mtim.tv_nsec == 0 && (info.st_mode & 0666) == 0444;
}

bool WasUsedSinceBoot(const struct stat& info) {
  timespec uptime = {};
  ::clock_gettime(CLOCK_BOOTTIME, &uptime);
  return absl::TimeFromTimespec(info.st_atim) > absl::Now() - absl::DurationFromTimespec(uptime);
}

// Nothing here is flushed, so content is read once more after a reboot.
bool IsIntact(const fs::path& path, int64_t size) {
  struct stat info = {};
  return ::lstat(path.c_str(), &info) == 0 && IsSealed(info, path.filename()) &&
         info.st_size == size && WasUsedSinceBoot(info);
}

void SetTimes(const fs::path& path, timespec modified) {
  const timespec times[] = {{.tv_nsec = UTIME_NOW}, modified};
  ::utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW);
}

mode_t ReadOnlyMode(const v1::FileEntry& entry) { return (entry.mode() & 0100) != 0 ? 0555 : 0444; }

// Counts a block for each file.
int64_t CostOfCopy(const v1::FileEntry& entry) {
  return entry.has_digest() ? std::max(entry.size_bytes(), 4 * kKiB) : 0;
}

bool IsLarge(const v1::FileEntry& entry) { return CostOfCopy(entry) > kLargestCopiedInput; }

// The cache's files are named by their digests, which tell a user nothing.
absl::Status WithPaths(const absl::Status& status, const Tree& tree) {
  if (!IsLossOfContent(status)) return status;
  std::map<std::string, std::string> names;
  for (const auto& [path, entry] : tree) {
    if (entry.has_digest()) names.emplace(Quoted(entry.digest()), Quoted(path));
  }
  return {status.code(), absl::StrReplaceAll(status.message(), names)};
}

}  // namespace

absl::Status FileCache::Place(const Tree& tree, const fs::path& folder, const Transfer& transfer) {
  return PlaceEach(tree, folder, transfer, [](const auto& /*entry*/) { return Use::kOwnCopy; });
}

absl::Status FileCache::PlaceInput(const Tree& tree, const fs::path& folder, const fs::path& top,
                                   const Transfer& transfer, Links* links) {
  std::vector<fs::path> large;
  int64_t small_bytes = 0;
  for (const auto& [path, entry] : tree) {
    IsLarge(entry) ? large.push_back(folder / path) : void(small_bytes += CostOfCopy(entry));
  }
  const bool links_all =
      IsImpersonating() || (links != nullptr && (small_bytes > kMostCopiedOfInput ||
                                                 links->size() + large.size() > kMostLinkedFiles));
  RETURN_IF_ERROR(PlaceEach(tree, folder, transfer, [&](const v1::FileEntry& entry) {
    return links_all || (links != nullptr && IsLarge(entry)) ? Use::kLink : Use::kReadOnlyCopy;
  }));
  // Reflinks need no protection.
  const auto is_linked = [](const fs::path& path) {
    struct stat info = {};
    return ::lstat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) && info.st_nlink > 1;
  };
  const auto note = [&](const fs::path& path) {
    std::error_code ignored;
    links->push_back({fs::canonical(path, ignored), StampOf(path).inode});
  };
  if (links == nullptr) return absl::OkStatus();
  if (!links_all) {
    for (const fs::path& path : large) {
      if (is_linked(path)) note(path);
    }
  } else if (std::ranges::any_of(tree,
                                 [&](auto& item) { return is_linked(folder / item.first); })) {
    note(top);
  }
  return absl::OkStatus();
}

absl::Status FileCache::PlaceEach(const Tree& tree, const fs::path& folder,
                                  const Transfer& transfer,
                                  const std::function<Use(const v1::FileEntry&)>& use_of) {
  Unpacker unpacker(tree, folder);
  RETURN_IF_ERROR(unpacker.Start());
  const Sizes needed = unpacker.Missing();
  if (needed.empty()) return absl::OkStatus();
  {
    const absl::MutexLock lock(mutex_);
    for (const auto& [digest, size] : needed) pinned_.insert(digest);
  }
  const absl::Cleanup unpin = [&] {
    const absl::MutexLock lock(mutex_);
    for (const auto& [digest, size] : needed) pinned_.erase(pinned_.find(digest));
  };
  if (const absl::Status filled = Fill(needed, transfer); !filled.ok()) {
    Evict({});  // Counts again, without what has not come.
    return WithPaths(filled, tree);
  }
  const auto provide = [&](const auto& entry, const fs::path& path) {
    return Provide(entry, path, use_of(entry));
  };
  int64_t copied_bytes = 0;
  for (const auto& [path, entry] : tree) {
    if (use_of(entry) != Use::kLink) copied_bytes += CostOfCopy(entry);
  }
  FreeSpace(copied_bytes);
  for (const auto& [digest, size] : needed) {
    RETURN_IF_ERROR(unpacker.Make(digest, provide));
    RETURN_IF_ERROR(transfer.CheckIsWanted());
  }
  return absl::OkStatus();
}

absl::Status FileCache::Fill(Sizes wanted, const Transfer& transfer) {
  const RevertToSelf agent;
  const auto is_here = [&](auto& blob) { return IsIntact(folder_ / blob.first, blob.second); };
  std::erase_if(wanted, is_here);
  if (wanted.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(MakeFolders(folder_, 0700));
  RETURN_IF_ERROR(MakeRoom(wanted, transfer));
  while (!wanted.empty()) {
    const Sizes batch = TakeBatch(wanted);
    const absl::Cleanup release = [&] {
      const absl::MutexLock lock(mutex_);
      for (const auto& [digest, size] : batch) downloading_.erase(digest);
      if (!batch.empty()) batch_ended_.SignalAll();
    };
    Sizes lacked = batch;
    std::erase_if(lacked, is_here);  // Another attempt may have brought it meanwhile.
    RETURN_IF_ERROR(lacked.empty() ? transfer.CheckIsWanted() : Download(lacked, transfer));
  }
  return absl::OkStatus();
}

FileCache::Sizes FileCache::TakeBatch(Sizes& wanted) {
  const absl::MutexLock lock(mutex_);
  Sizes batch;
  int64_t bytes = 0;
  for (auto next = wanted.begin(); next != wanted.end() && batch.size() < kFilesPerBatch;) {
    const auto blob = next++;
    if (!batch.empty() && bytes + blob->second > kBytesPerBatch) break;
    if (!downloading_.insert(blob->first).second) continue;
    bytes += blob->second;
    batch.insert(wanted.extract(blob));
  }
  if (batch.empty()) batch_ended_.WaitWithTimeout(&mutex_, kWaitSlice);
  return batch;
}

// Download reads a file that is there already, and keeps it if it is right after all.
absl::Status FileCache::Download(const Sizes& batch, const Transfer& transfer) {
  Tree tree;
  for (const auto& [digest, size] : batch) {
    v1::FileEntry& entry = tree[digest];
    entry.set_path(digest);
    entry.set_digest(digest);
    entry.set_size_bytes(size);
    entry.set_mode(0444);
    struct stat info = {};
    const fs::path path = folder_ / digest;
    if (::lstat(path.c_str(), &info) != 0) continue;
    if (info.st_nlink > 1) ::unlink(path.c_str());  // The job that has it may go on writing.
    SetTimes(path, {.tv_nsec = UTIME_NOW});         // Unsealed until it has been read.
  }
  RETURN_IF_ERROR(transfer.Download(tree, folder_));
  for (const auto& [digest, size] : batch) SetTimes(folder_ / digest, SealOf(digest));
  return absl::OkStatus();
}

absl::Status FileCache::Provide(const v1::FileEntry& entry, const fs::path& path, Use use) {
  const fs::path cached = folder_ / entry.digest();
  RETURN_IF_ERROR(Copy(entry, path, use));
  const RevertToSelf agent;
  SetTimes(cached, {.tv_nsec = UTIME_OMIT});
  struct stat info = {};
  if (::lstat(cached.c_str(), &info) == 0 && IsSealed(info, entry.digest()))
    return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("another job changed the node's copy of ", Quoted(entry.path())));
}

// The agent opens the content, and the job's account or jail the place where it goes.
absl::Status FileCache::Copy(const v1::FileEntry& entry, const fs::path& path, Use use) {
  const auto open_cached = [&] {
    const RevertToSelf agent;
    return OpenFile(folder_ / entry.digest(), O_RDONLY);
  };
  ASSIGN_OR_RETURN(const Fd source, open_cached());
  ASSIGN_OR_RETURN(Fd copy, OpenFile(path, O_WRONLY | O_CREAT | O_EXCL));
  const bool is_reflink = Reflink(source, copy);
  if (!is_reflink && use == Use::kLink) {
    ::unlink(path.c_str());
    if (Link(entry, path)) return absl::OkStatus();
    ASSIGN_OR_RETURN(copy, OpenFile(path, O_WRONLY | O_CREAT | O_EXCL));
  }
  for (ssize_t sent = is_reflink ? 0 : 1; sent != 0;) {
    sent = TEMP_FAILURE_RETRY(::sendfile(copy.get(), source.get(), nullptr, kGiB));
    if (sent < 0) return FileError("write", path);
  }
  ::fchmod(copy.get(),
           use == Use::kOwnCopy ? (entry.mode() & 0777) | S_IRUSR : ReadOnlyMode(entry));
  // Data loaders key their caches by an input's time.
  if (use != Use::kOwnCopy) SetTimes(path, SealOf(entry.digest()));
  return absl::OkStatus();
}

// All links have one mode, so it can change only while no job has one.
bool FileCache::Link(const v1::FileEntry& entry, const fs::path& path) {
  const fs::path cached = folder_ / entry.digest();
  struct stat info = {};
  // The file stays root's, so only root can link it: into an open folder that is the account's.
  const Fd into = OpenFile(path.parent_path(), O_PATH | O_DIRECTORY).value_or(Fd());
  if (::fstat(into.get(), &info) != 0 || (IsImpersonating() && info.st_uid != ::geteuid()))
    return false;
  const RevertToSelf agent;
  const absl::MutexLock lock(mutex_);
  if (::lstat(cached.c_str(), &info) != 0) return false;
  if ((info.st_mode & 07777) != ReadOnlyMode(entry) &&
      (info.st_nlink > 1 || ::chmod(cached.c_str(), ReadOnlyMode(entry)) != 0)) {
    return false;
  }
  return ::linkat(AT_FDCWD, cached.c_str(), into.get(), path.filename().c_str(), 0) == 0;
}

int64_t FileCache::size_bytes() const {
  const absl::MutexLock lock(mutex_);
  return size_bytes_;
}

int64_t FileCache::FreeBytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(folder_, error);
  return error || space.capacity == 0 ? INT64_MAX : static_cast<int64_t>(space.available);
}

void FileCache::FreeSpace(int64_t bytes) {
  const RevertToSelf agent;
  if (FreeBytes() - bytes < kDiskLeftFree) Evict({.job_bytes = bytes});
  if (IsDiskFull(folder_, /*was_full=*/false)) Clear();  // It may be short of inodes.
}

absl::Status FileCache::MakeRoom(const Sizes& wanted, const Transfer& transfer) {
  int64_t bytes = 0;
  for (const auto& [digest, size] : wanted) bytes += size;
  if (FreeBytes() - bytes >= kDiskLeftFree) {
    const absl::MutexLock lock(mutex_);
    size_bytes_ += bytes;
    if (size_bytes_ <= capacity_bytes_) return absl::OkStatus();
  }
  std::error_code ignored;
  const uintmax_t disk_bytes = fs::space(folder_, ignored).capacity;
  const bool may_fit = disk_bytes == 0 || std::cmp_less(bytes, disk_bytes);
  for (int slice = 0; may_fit && slice < kWaitSlicesForRoom; ++slice) {
    Evict({.cache_bytes = bytes});
    int64_t lacked = bytes - FreeBytes();
    // Another attempt, or an earlier one, may have brought a part.
    for (auto blob = wanted.begin(); blob != wanted.end() && lacked > 0; ++blob) {
      lacked -= FileSize(folder_ / absl::StrCat(kPartialPrefix, blob->first, ".part")) +
                FileSize(folder_ / blob->first);
    }
    if (lacked <= 0) return absl::OkStatus();
    RETURN_IF_ERROR(transfer.CheckIsWanted());
    absl::SleepFor(kWaitSlice);
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("the job's files need ", FormatBytes(bytes), ", but the node's disk has ",
                   FormatBytes(FreeBytes()), " free: ", std::strerror(ENOSPC)));
}

void FileCache::Evict(const Eviction& eviction) {
  const RevertToSelf agent;
  // Not each time that room is short: a job such as tar notices when an input's times are set.
  const bool notes_use = eviction.unused_since > absl::InfinitePast() &&
                         eviction.unused_since < absl::InfiniteFuture();
  struct Item {
    absl::Time used;
    std::string name;
    int64_t bytes;
  };
  std::vector<Item> idle;
  int64_t total = eviction.cache_bytes;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error), end; it != end; it.increment(error)) {
    struct stat info = {};
    if (::lstat(it->path().c_str(), &info) != 0) continue;
    total += info.st_size;
    const absl::Time used =
        std::max(absl::TimeFromTimespec(info.st_atim), absl::TimeFromTimespec(info.st_mtim));
    if (info.st_nlink == 1) idle.push_back({used, it->path().filename(), info.st_size});
    if (notes_use && info.st_nlink > 1 && WasUsedSinceBoot(info)) {
      SetTimes(it->path(), {.tv_nsec = UTIME_OMIT});
    }
  }
  std::ranges::sort(idle, {}, &Item::used);
  const int64_t room = eviction.cache_bytes + eviction.job_bytes + kDiskLeftFree;
  int64_t excess = std::max(total - capacity_bytes_, room - FreeBytes());
  for (const Item& item : idle) {
    if (excess <= 0 && item.used >= eviction.unused_since) break;
    const fs::path path = folder_ / item.name;
    // Freeing a large file takes a while. Held open, that happens after the lock is released.
    const Fd held(::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    const absl::MutexLock lock(mutex_);
    // A partly downloaded file has its digest in its name too.
    const std::string digest(absl::StripPrefix(item.name, kPartialPrefix).substr(0, 64));
    if (pinned_.contains(digest) || fs::hard_link_count(path, error) != 1) continue;
    if (::unlink(path.c_str()) != 0) continue;
    excess -= item.bytes;
    total -= item.bytes;
  }
  const absl::MutexLock lock(mutex_);
  size_bytes_ = total;
}

}  // namespace muster

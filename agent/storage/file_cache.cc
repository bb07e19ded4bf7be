#include "agent/storage/file_cache.h"

#include <cstring>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/hardware/host.h"
#include "common/files/unpack.h"
#include "common/os/impersonation.h"
#include "common/os/parallel.h"
#include "common/status/macros.h"

namespace muster {
namespace {

using CachedUse = BlobCache::Use;
using FileList = std::vector<const v1::FileEntry*>;

// While one batch is placed, the next ones are downloaded.
constexpr BatchLimits kPlacedAtOnce = {.count = 500, .bytes = 32 * kMiB};
constexpr absl::Duration kWaitSlice = absl::Milliseconds(200);
constexpr int64_t kDiskLeftFree = 2 * kGiB;  // For jobs' own files.
// The folder of a job that has just ended takes a moment to go, and holds its inputs until then.
constexpr int kWaitSlicesForRoom = 15;
constexpr size_t kMostCachedTreesNoted = 64;

// A copy lets a script change or delete its input, and a link saves time and room. So a file is
// linked if it is large, and a whole input if its small files come to much. Each is one mount.
constexpr int64_t kLargestCopiedInput = 16 * kMiB;
constexpr int64_t kMostCopiedOfInput = 256 * kMiB;
constexpr size_t kMostLinkedFiles = 256;

// Counts a block for each file.
int64_t CostOfCopy(const v1::FileEntry& entry) {
  return entry.has_digest() ? std::max(entry.size_bytes(), 4 * kKiB) : 0;
}

bool IsLarge(const v1::FileEntry& entry) { return CostOfCopy(entry) > kLargestCopiedInput; }

bool IsSharedWhole(const Tree& tree, size_t other_links) {
  size_t links = other_links;
  int64_t small_bytes = 0;
  for (const auto& [path, entry] : tree) {
    IsLarge(entry) ? void(++links) : void(small_bytes += CostOfCopy(entry));
  }
  return small_bytes > kMostCopiedOfInput || links > kMostLinkedFiles;
}

FileList HeldFiles(const Tree& tree, BlobCache::Hold& hold) {
  FileList files;
  for (const auto& [path, entry] : tree) {
    if (!entry.has_digest()) continue;
    hold.Add(entry.digest());
    files.push_back(&entry);
  }
  return files;
}

// One file for each content that the cache lacks.
FileList LackedOf(const FileList& files, BlobCache& blobs) {
  const RevertToSelf agent;
  FileList lacked;
  absl::flat_hash_set<std::string_view> seen;
  for (const v1::FileEntry* file : files) {
    if (!blobs.Has(file->digest(), file->size_bytes()) && seen.insert(file->digest()).second) {
      lacked.push_back(file);
    }
  }
  return lacked;
}

int64_t BytesOf(const FileList& files) {
  int64_t bytes = 0;
  for (const v1::FileEntry* file : files) bytes += file->size_bytes();
  return bytes;
}

absl::Status ForEachBatch(const FileList& files,
                          absl::FunctionRef<absl::Status(BlobCache::Files)> work) {
  const auto batches =
      SplitIntoBatches(files, kPlacedAtOnce, std::mem_fn(&v1::FileEntry::size_bytes));
  return ParallelFor(batches.size(), [&](size_t i) { return work(batches[i]); }, kMostStreams);
}

}  // namespace

absl::StatusOr<Tree> FileCache::LoadTree(const std::string& digest, const Transfer& transfer) {
  const std::optional<std::string> listing =
      IsDigest(digest) ? blobs_.Read(digest, kMaxTreeBytes) : std::nullopt;
  return listing ? ParseTree(*listing) : transfer.LoadTree(digest);
}

absl::Status FileCache::Place(const Tree& tree, const fs::path& folder, int64_t modified_nanos,
                              const Transfer& transfer) {
  const auto use_of = [](const v1::FileEntry& /*entry*/) { return CachedUse::kOwnCopy; };
  return PlaceEach(tree, folder, modified_nanos, transfer, use_of).status();
}

absl::Status FileCache::PlaceInput(const Tree& tree, const fs::path& folder, const fs::path& top,
                                   const Transfer& transfer, Links* links) {
  const bool links_all =
      IsImpersonating() || (links != nullptr && IsSharedWhole(tree, links->size()));
  const auto use_of = [&](const v1::FileEntry& entry) {
    return links_all || (links != nullptr && IsLarge(entry)) ? CachedUse::kLink
                                                             : CachedUse::kReadOnlyCopy;
  };
  ASSIGN_OR_RETURN(const Placed placed, PlaceEach(tree, folder, 0, transfer, use_of));
  // Copies and reflinks need no protection.
  if (links == nullptr || !placed.has_links) return absl::OkStatus();
  std::error_code ignored;
  const auto note = [&](const fs::path& path) {
    links->push_back({fs::canonical(path, ignored), StampOf(path).inode});
  };
  if (links_all) note(top);
  for (const auto& [path, entry] : tree) {
    if (!links_all && IsLarge(entry) && fs::hard_link_count(folder / path, ignored) > 1) {
      note(folder / path);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> FileCache::PlaceInput(const v1::Input& input,
                                                               const fs::path& workdir,
                                                               const Transfer& transfer,
                                                               Links* links, bool may_mount) {
  may_mount &= links != nullptr && !IsImpersonating() && IsDigest(input.tree());
  std::vector mount_point = {input.path(), absl::StrCat(input.path(), "/", TreeCache::kPinName)};
  if (may_mount && Mount(input, workdir, *links)) return mount_point;
  ASSIGN_OR_RETURN(const Tree tree, LoadTree(input.tree(), transfer));
  if (may_mount && IsSharedWhole(tree, 0) && trees_.IsOnDiskOf(workdir)) {
    const auto place = [&](const fs::path& folder) -> absl::StatusOr<int64_t> {
      const auto use_of = [](const v1::FileEntry& /*entry*/) { return CachedUse::kLink; };
      ASSIGN_OR_RETURN(const Placed placed, PlaceEach(tree, folder, 0, transfer, use_of));
      const absl::MutexLock lock(mutex_);
      size_bytes_ += placed.copied_bytes;
      return placed.copied_bytes;
    };
    RETURN_IF_ERROR(trees_.Build(input.tree(), tree, transfer, place));
    if (Mount(input, workdir, *links)) return mount_point;
  }
  RETURN_IF_ERROR(PlaceInput(tree, workdir, workdir / input.path(), transfer, links));
  NoteCached(input.tree(), tree);
  std::vector<std::string> paths;
  paths.reserve(tree.size());
  for (const auto& [path, entry] : tree) paths.push_back(path);
  return paths;
}

bool FileCache::Mount(const v1::Input& input, const fs::path& workdir, Links& links) {
  if (!trees_.MayHave(input.tree())) return false;
  Tree top;
  top[input.path()].set_folder(true);
  if (!MakeFoldersAndLinks(top, workdir).ok()) return false;
  std::error_code error;
  const fs::path place = fs::canonical(workdir / input.path(), error);
  const std::optional<TreeCache::Pinned> tree = trees_.Pin(input.tree(), input.path(), place);
  if (!tree) return false;
  links.push_back({place, StampOf(place).inode, tree->folder});
  NoteCached(input.tree(), tree->bytes, absl::Now());
  return true;
}

absl::StatusOr<FileCache::Placed> FileCache::PlaceEach(const Tree& tree, const fs::path& folder,
                                                       int64_t modified_nanos,
                                                       const Transfer& transfer,
                                                       const UseOf& use_of) {
  RETURN_IF_ERROR(MakeFoldersAndLinks(tree, folder));
  BlobCache::Hold hold(blobs_);
  const FileList files = HeldFiles(tree, hold);
  if (files.empty()) return Placed();
  const FileList lacked = LackedOf(files, blobs_);
  if (!lacked.empty()) RETURN_IF_ERROR(MakeRoom(BytesOf(lacked), transfer, lacked));
  int64_t room = BytesOf(lacked);
  for (const v1::FileEntry* file : files) {
    const bool is_linked =
        use_of(*file) == CachedUse::kLink && file->size_bytes() > kLargestSmallBlob;
    if (!is_linked) room += CostOfCopy(*file);
  }
  FreeSpace(room);
  std::atomic<int64_t> copied_bytes = 0;
  std::atomic<bool> has_links = false;
  absl::Status status = ForEachBatch(files, [&](BlobCache::Files batch) -> absl::Status {
    if (!lacked.empty()) RETURN_IF_ERROR(blobs_.Fill(batch, transfer));
    BlobCache::Provider provider(blobs_, folder, modified_nanos, transfer);
    for (const v1::FileEntry* file : batch) {
      ASSIGN_OR_RETURN(const bool is_link, provider.Provide(*file, use_of(*file)));
      is_link ? void(has_links = true) : void(copied_bytes += CostOfCopy(*file));
    }
    return transfer.CheckIsWanted();
  });
  if (status.ok()) return Placed{copied_bytes, has_links};
  Evict({});  // Counts again, without what has not come.
  return status;
}

absl::Status FileCache::Prefetch(const std::string& digest, const Transfer& transfer) {
  if (CachedTrees().contains(digest)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tree tree, LoadTree(digest, transfer));
  BlobCache::Hold hold(blobs_);
  const FileList lacked = LackedOf(HeldFiles(tree, hold), blobs_);
  RETURN_IF_ERROR(InSpareRoom(BytesOf(lacked), [&] {
    return ForEachBatch(lacked,
                        [&](BlobCache::Files batch) { return blobs_.Fill(batch, transfer); });
  }));
  NoteCached(digest, tree);
  return absl::OkStatus();
}

absl::Status FileCache::Prefetch(const v1::ArrivingFile& file, const Transfer& transfer) {
  return InSpareRoom(file.size_bytes(), [&]() -> absl::Status {
    BlobCache::Hold hold(blobs_);
    ASSIGN_OR_RETURN(PartialFile content, blobs_.Begin(hold));
    absl::Status status = transfer.FollowUpload(file.id(), file.size_bytes(), content);
    if (status.ok()) return blobs_.Adopt(std::move(content), hold).status();
    content.Discard();
    return status;
  });
}

absl::Status FileCache::InSpareRoom(int64_t bytes, absl::FunctionRef<absl::Status()> add) {
  if (bytes > 0) {
    RETURN_IF_ERROR(MakeFolders(blobs_.folder(), 0700));
    const bool has_room = FreeBytes() - bytes >= kDiskLeftFree;
    const absl::MutexLock lock(mutex_);
    if (!has_room || size_bytes_ + bytes > capacity_bytes_) {
      return absl::ResourceExhaustedError("the cache has no room to spare");
    }
    size_bytes_ += bytes;
  }
  absl::Status status = add();
  const absl::MutexLock lock(mutex_);
  if (!status.ok()) size_bytes_ -= bytes;  // Whoever needs the rest counts it again.
  return status;
}

void FileCache::NoteCached(const std::string& digest, const Tree& tree) {
  int64_t bytes = 0;
  for (const auto& [path, entry] : tree) bytes += entry.size_bytes();
  if (bytes > 0) NoteCached(digest, bytes, absl::Now());
}

void FileCache::NoteCached(const std::string& digest, int64_t bytes, absl::Time used) {
  const absl::MutexLock lock(mutex_);
  cached_trees_[digest] = {bytes, used};
  if (cached_trees_.size() <= kMostCachedTreesNoted) return;
  cached_trees_.erase(std::ranges::min_element(cached_trees_, {},
                                               [](const auto& item) { return item.second.bytes; }));
}

std::map<std::string, int64_t> FileCache::CachedTrees() const {
  const absl::MutexLock lock(mutex_);
  std::map<std::string, int64_t> sizes;
  for (const auto& [digest, tree] : cached_trees_) sizes[digest] = tree.bytes;
  return sizes;
}

int64_t FileCache::size_bytes() const {
  const absl::MutexLock lock(mutex_);
  return size_bytes_;
}

int64_t FileCache::FreeBytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(blobs_.folder(), error);
  return error || space.capacity == 0 ? INT64_MAX : static_cast<int64_t>(space.available);
}

void FileCache::FreeSpace(int64_t bytes) {
  const RevertToSelf agent;
  if (FreeBytes() - bytes < kDiskLeftFree) Evict({.job_bytes = bytes});
  if (IsDiskFull(blobs_.folder(), /*was_full=*/false)) Clear();  // It may be short of inodes.
}

absl::Status FileCache::MakeRoom(int64_t bytes, const Transfer& transfer, BlobCache::Files wanted) {
  const RevertToSelf agent;
  RETURN_IF_ERROR(MakeFolders(blobs_.folder(), 0700));
  if (FreeBytes() - bytes >= kDiskLeftFree) {
    const absl::MutexLock lock(mutex_);
    size_bytes_ += bytes;
    if (size_bytes_ <= capacity_bytes_) return absl::OkStatus();
  }
  std::error_code ignored;
  const uintmax_t disk_bytes = fs::space(blobs_.folder(), ignored).capacity;
  const bool may_fit = disk_bytes == 0 || std::cmp_less(bytes, disk_bytes);
  for (int slice = 0; may_fit && slice < kWaitSlicesForRoom; ++slice) {
    Evict({.cache_bytes = bytes});
    int64_t lacked = bytes - FreeBytes();
    // Another attempt, or an earlier one, may have brought a part.
    for (auto file = wanted.begin(); file != wanted.end() && lacked > 0; ++file) {
      lacked -= blobs_.ArrivedBytes((*file)->digest());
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
  std::vector<CacheItem> items;
  trees_.List(items);
  blobs_.List(notes_use, items);
  int64_t total = eviction.cache_bytes;
  for (const CacheItem& item : items) total += item.bytes;
  std::erase_if(items, [](const CacheItem& item) { return !item.is_idle; });
  std::ranges::sort(items, {}, &CacheItem::used);
  const int64_t room = eviction.cache_bytes + eviction.job_bytes + kDiskLeftFree;
  int64_t excess = std::max(total - capacity_bytes_, room - FreeBytes());
  absl::Time newest_deleted = absl::InfinitePast();
  bool has_freed_links = false;
  for (const CacheItem& item : items) {
    const bool is_leftover = item.used == absl::InfinitePast();
    if (has_freed_links || (excess <= 0 && item.used >= eviction.unused_since && !is_leftover))
      break;
    if (!(item.is_tree ? trees_.Remove(item.path) : blobs_.Remove(item.path))) continue;
    newest_deleted = item.used;
    excess -= item.bytes;
    total -= item.bytes;
    has_freed_links = item.is_tree && IsDigest(fs::path(item.path).filename().native());
  }
  {
    const absl::MutexLock lock(mutex_);
    size_bytes_ = total;
    // A tree is noted after the use of its files, which may have taken a while.
    std::erase_if(cached_trees_, [&](const auto& item) {
      return item.second.used <= newest_deleted + absl::Minutes(1);
    });
  }
  // What the tree had links to has become idle, and is older than all that is left.
  if (has_freed_links) Evict(eviction);
}

}  // namespace muster

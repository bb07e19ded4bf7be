// A loose file is named by its digest. Its atime is its last use, and its mtime is a seal: no job
// should be able to write to it, but one that is not confined can, and then breaks the seal. Small
// blobs that come by the dozen are in packs, and are checked whenever they are read.
#include "agent/storage/blob_cache.h"

#include <sys/sendfile.h>
#include <sys/stat.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/files/file_kinds.h"
#include "common/files/unpack.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr absl::Duration kDownloadWaitSlice = absl::Milliseconds(200);
// A pack's last use is noted once a second, and some file systems count whole seconds.
constexpr absl::Duration kPackTimeError = absl::Seconds(3);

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

void SetTimes(const std::string& path, timespec modified) {
  const timespec times[] = {{.tv_nsec = UTIME_NOW}, modified};
  ::utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW);
}

mode_t ReadOnlyMode(const v1::FileEntry& entry) { return (entry.mode() & 0100) != 0 ? 0555 : 0444; }

// The cache's files are named by their digests, which tell a user nothing.
absl::Status WithPaths(const absl::Status& status, BlobCache::Files files) {
  if (!IsLossOfContent(status)) return status;
  std::map<std::string, std::string> names;
  for (const v1::FileEntry* file : files)
    names.emplace(Quoted(file->digest()), Quoted(file->path()));
  return {status.code(), absl::StrReplaceAll(status.message(), names)};
}

}  // namespace

BlobCache::Hold::Hold(BlobCache& cache) : cache_(cache), start_(absl::Now()) {
  const absl::MutexLock lock(cache_.mutex_);
  cache_.holds_.insert(start_);
}

BlobCache::Hold::~Hold() {
  const absl::MutexLock lock(cache_.mutex_);
  cache_.holds_.erase(cache_.holds_.find(start_));
  for (const RawDigest& digest : digests_) {
    if (--cache_.pinned_[digest] == 0) cache_.pinned_.erase(digest);
  }
  if (cache_.pinned_.empty()) cache_.pinned_.rehash(0);
}

void BlobCache::Hold::Add(std::string_view digest) {
  const absl::MutexLock lock(cache_.mutex_);
  ++cache_.pinned_[digests_.emplace_back(ToRaw(digest))];
}

BlobCache::Expectation::Expectation(BlobCache& cache, std::string digest)
    : cache_(cache), digest_(std::move(digest)) {
  const absl::MutexLock lock(cache_.mutex_);
  is_first_ = cache_.downloading_.insert(digest_).second;
}

BlobCache::Expectation::~Expectation() {
  const absl::MutexLock lock(cache_.mutex_);
  if (is_first_) cache_.downloading_.erase(digest_);
  cache_.download_ended_.SignalAll();
}

std::string BlobCache::PathOf(std::string_view digest) const {
  return absl::StrCat(folder_.native(), "/", digest);
}

// Nothing here is flushed, so content is read once more after a reboot.
bool BlobCache::Has(const std::string& digest, int64_t size) {
  const RevertToSelf agent;
  if (size <= kLargestSmallBlob && packs_.Touch(digest)) return true;
  struct stat info = {};
  return ::lstat(PathOf(digest).c_str(), &info) == 0 && IsSealed(info, digest) &&
         info.st_size == size && WasUsedSinceBoot(info);
}

bool BlobCache::HasAfterCheck(const std::string& digest, int64_t size) {
  const RevertToSelf agent;
  if (size <= kLargestSmallBlob && packs_.Touch(digest) &&
      PackFolder::Reader(packs_).Read(digest).ok()) {
    return true;
  }
  struct stat info = {};
  if (::lstat(PathOf(digest).c_str(), &info) != 0 || !IsSealed(info, digest) ||
      info.st_size != size) {
    return false;
  }
  if (WasUsedSinceBoot(info)) return true;
  absl::StatusOr<LocalFile> file = ScanFile(PathOf(digest), digest);
  const bool is_right = file.ok() && HashFile(*file).ok() && file->entry.digest() == digest;
  is_right ? SetTimes(PathOf(digest), SealOf(digest)) : void(::unlink(PathOf(digest).c_str()));
  return is_right;
}

std::optional<std::string> BlobCache::Read(const std::string& digest, int64_t limit) {
  const RevertToSelf agent;
  absl::StatusOr<std::string> content = ReadFile(PathOf(digest), limit);
  if (!content.ok()) content = PackFolder::Reader(packs_).Read(digest);
  if (!content.ok() || DigestOf(*content) != digest) return std::nullopt;
  return *std::move(content);
}

int64_t BlobCache::ArrivedBytes(const std::string& digest) const {
  const RevertToSelf agent;
  return FileSize(PathOf(absl::StrCat(kPartialPrefix, digest, ".part"))) + FileSize(PathOf(digest));
}

absl::Status BlobCache::Fill(Files files, const Transfer& transfer) {
  const RevertToSelf agent;
  std::vector<const v1::FileEntry*> wanted(files.begin(), files.end());
  const auto is_here = [&](const v1::FileEntry* file) {
    return Has(file->digest(), file->size_bytes());
  };
  while (!wanted.empty()) {
    std::vector<const v1::FileEntry*> taken;
    {
      const absl::MutexLock lock(mutex_);
      std::erase_if(wanted, [&](const v1::FileEntry* file) {
        const bool is_free = downloading_.insert(file->digest()).second;
        if (is_free) taken.push_back(file);
        return is_free;
      });
      if (taken.empty()) download_ended_.WaitWithTimeout(&mutex_, kDownloadWaitSlice);
    }
    const absl::Cleanup release = [&] {
      const absl::MutexLock lock(mutex_);
      for (const v1::FileEntry* file : taken) downloading_.erase(file->digest());
      if (!taken.empty()) download_ended_.SignalAll();
    };
    std::vector<const v1::FileEntry*> small;
    std::vector<const v1::FileEntry*> loose;
    for (const v1::FileEntry* file : taken) {
      if (!is_here(file)) (file->size_bytes() <= kLargestSmallBlob ? small : loose).push_back(file);
    }
    if (small.size() < kFewestBlobsWorthPacking) {
      std::ranges::copy(std::exchange(small, {}), std::back_inserter(loose));
    }
    RETURN_IF_ERROR(transfer.CheckIsWanted());
    for (const Files pack :
         SplitIntoBatches(small, kPackLimits, std::mem_fn(&v1::FileEntry::size_bytes))) {
      RETURN_IF_ERROR(DownloadPacked(pack, transfer));
    }
    if (!loose.empty()) RETURN_IF_ERROR(DownloadLoose(loose, transfer));
    // Files with equal content need not take a turn each.
    std::erase_if(wanted, is_here);
  }
  return absl::OkStatus();
}

absl::Status BlobCache::DownloadPacked(Files files, const Transfer& transfer) {
  std::vector<SmallBlob> blobs;
  absl::Mutex mutex;
  Unpacker unpacker(files, [&](const std::string& digest, std::string content) {
    const absl::MutexLock lock(mutex);
    blobs.push_back({digest, std::move(content)});
  });
  absl::Status status = transfer.Download(unpacker);
  status.Update(AddSmall(blobs));
  return status;
}

// Download reads a file that is there already, and keeps it if it is right after all.
absl::Status BlobCache::DownloadLoose(Files files, const Transfer& transfer) {
  RETURN_IF_ERROR(MakeFolders(folder_, 0700));
  Tree tree;
  for (const v1::FileEntry* file : files) {
    v1::FileEntry& entry = tree[file->digest()];
    entry.set_path(file->digest());
    entry.set_digest(file->digest());
    entry.set_size_bytes(file->size_bytes());
    entry.set_mode(0444);
    struct stat info = {};
    const std::string path = PathOf(file->digest());
    if (::lstat(path.c_str(), &info) != 0) continue;
    if (info.st_nlink > 1) ::unlink(path.c_str());  // The job that has it may go on writing.
    SetTimes(path, {.tv_nsec = UTIME_NOW});         // Unsealed until it has been read.
  }
  RETURN_IF_ERROR(WithPaths(transfer.Download(tree, folder_), files));
  for (const auto& [digest, entry] : tree) SetTimes(PathOf(digest), SealOf(digest));
  return absl::OkStatus();
}

absl::Status BlobCache::AddSmall(std::span<const SmallBlob> blobs) {
  const RevertToSelf agent;
  RETURN_IF_ERROR(MakeFolders(folder_, 0700));
  return packs_.Add(blobs);
}

absl::StatusOr<PartialFile> BlobCache::Begin(Hold& hold) {
  const RevertToSelf agent;
  const std::string name = RandomHex(sizeof(RawDigest));
  hold.Add(name);
  RETURN_IF_ERROR(MakeFolders(folder_, 0700));
  return PartialFile::Open(PathOf(absl::StrCat(kPartialPrefix, name, ".part")), 0);
}

absl::StatusOr<std::string> BlobCache::Adopt(PartialFile content, Hold& hold) {
  const RevertToSelf agent;
  std::string digest = content.Digest();
  hold.Add(digest);
  absl::Status status;
  if (!Has(digest, content.size())) {
    ::fchmod(content.file().get(), 0444);
    SetTimes(content.path(), SealOf(digest));
    status = content.MoveTo(PathOf(digest));
  }
  content.Discard();
  RETURN_IF_ERROR(status);
  return digest;
}

// The agent opens the content, and the job's account or jail the place where it goes.
absl::StatusOr<bool> BlobCache::Provider::Provide(const v1::FileEntry& entry, Use use) {
  const std::string_view parent = ParentOf(entry.path());
  if (!folder_.valid() || parent != parent_) {
    ASSIGN_OR_RETURN(folder_, OpenFile(root_ / parent, O_PATH | O_DIRECTORY));
    parent_ = parent;
  }
  name_ = entry.path().c_str() + parent.size() + (parent.empty() ? 0 : 1);
  absl::StatusOr<std::string> content;
  {
    const RevertToSelf agent;
    if (entry.size_bytes() <= kLargestSmallBlob && cache_.packs_.Find(entry.digest())) {
      content = packed_.Read(entry.digest());
      const v1::FileEntry* const damaged = &entry;
      if (!content.ok()) cache_.packs_.Remove({&entry.digest(), 1}).IgnoreError();
      if (!content.ok()) RETURN_IF_ERROR(cache_.Fill({&damaged, 1}, transfer_));
    }
  }
  if (!content.ok()) return ProvideLoose(entry, use);
  ASSIGN_OR_RETURN(const Fd file, Create(entry));
  if (!WriteAll(file, *content, {}).ok()) return FileError("write", root_ / entry.path());
  Finish(file, entry, use);
  return false;
}

absl::StatusOr<bool> BlobCache::Provider::ProvideLoose(const v1::FileEntry& entry, Use use) {
  const std::string cached = cache_.PathOf(entry.digest());
  bool is_link = use == Use::kLink && !may_reflink_ && Link(entry);
  if (!is_link) {
    const auto open_cached = [&] {
      const RevertToSelf agent;
      return OpenFile(cached, O_RDONLY);
    };
    ASSIGN_OR_RETURN(const Fd source, open_cached());
    ASSIGN_OR_RETURN(const Fd copy, Create(entry));
    if (may_reflink_ && !Reflink(source, copy)) {
      may_reflink_ = false;
      if (use == Use::kLink) {
        ::unlinkat(folder_.get(), name_, 0);
        return ProvideLoose(entry, use);
      }
    }
    for (ssize_t sent = may_reflink_ ? 0 : 1; sent != 0;) {
      sent = TEMP_FAILURE_RETRY(::sendfile(copy.get(), source.get(), nullptr, kGiB));
      if (sent < 0) return FileError("write", root_ / entry.path());
    }
    Finish(copy, entry, use);
  }
  const RevertToSelf agent;
  SetTimes(cached, {.tv_nsec = UTIME_OMIT});
  struct stat info = {};
  if (::lstat(cached.c_str(), &info) == 0 && IsSealed(info, entry.digest())) return is_link;
  return absl::UnavailableError(
      absl::StrCat("another job changed the node's copy of ", Quoted(entry.path())));
}

absl::StatusOr<Fd> BlobCache::Provider::Create(const v1::FileEntry& entry) {
  const auto create = [&] {
    return Fd(::openat(folder_.get(), name_, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  };
  Fd file = create();
  if (!file.valid() && errno == EEXIST && ::unlinkat(folder_.get(), name_, 0) == 0) file = create();
  if (!file.valid()) return FileError("write", root_ / entry.path());
  return file;
}

void BlobCache::Provider::Finish(const Fd& file, const v1::FileEntry& entry, Use use) const {
  const bool is_own = use == Use::kOwnCopy;
  ::fchmod(file.get(), is_own ? (entry.mode() & 0777) | S_IRUSR : ReadOnlyMode(entry));
  // Data loaders key their caches by an input's time.
  SetModifiedTime(file, is_own ? modified_nanos_ : UnixNanos(SealOf(entry.digest())));
}

bool BlobCache::Provider::Link(const v1::FileEntry& entry) {
  const std::string cached = cache_.PathOf(entry.digest());
  struct stat info = {};
  // The file stays root's, so only root can link it: into an open folder that is the account's.
  if (IsImpersonating() && (::fstat(folder_.get(), &info) != 0 || info.st_uid != ::geteuid())) {
    return false;
  }
  const RevertToSelf agent;
  const auto has_mode = [&] {
    return ::lstat(cached.c_str(), &info) == 0 && (info.st_mode & 07777) == ReadOnlyMode(entry);
  };
  const auto link = [&] {
    return ::linkat(AT_FDCWD, cached.c_str(), folder_.get(), name_, 0) == 0;
  };
  if (const absl::ReaderMutexLock lock(cache_.mode_mutex_); has_mode()) return link();
  // The mode can change only while no job has a link.
  const absl::MutexLock lock(cache_.mode_mutex_);
  return (has_mode() ||
          (info.st_nlink == 1 && ::chmod(cached.c_str(), ReadOnlyMode(entry)) == 0)) &&
         link();
}

void BlobCache::List(bool notes_use, std::vector<CacheItem>& items) {
  for (const fs::path& folder : {folder_, packs_.folder()}) {
    std::error_code error;
    for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
      struct stat info = {};
      if (::lstat(it->path().c_str(), &info) != 0 || S_ISDIR(info.st_mode)) continue;
      const absl::Time used =
          std::max(absl::TimeFromTimespec(info.st_atim), absl::TimeFromTimespec(info.st_mtim));
      items.push_back({it->path(), used, info.st_size, /*is_idle=*/info.st_nlink == 1});
      if (notes_use && info.st_nlink > 1 && WasUsedSinceBoot(info)) {
        SetTimes(it->path(), {.tv_nsec = UTIME_OMIT});
      }
    }
  }
}

bool BlobCache::Remove(const fs::path& path) {
  // Freeing a large file takes a while. Held open, that happens after the lock is released.
  const Fd held(::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  const absl::MutexLock lock(mutex_);
  struct stat info = {};
  if (::lstat(path.c_str(), &info) != 0) return false;
  if (path.parent_path() == packs_.folder()) {
    const bool may_be_held =
        !holds_.empty() && absl::TimeFromTimespec(info.st_mtim) > *holds_.begin() - kPackTimeError;
    return !may_be_held && packs_.RemovePack(path);
  }
  // A partly downloaded file has its digest in its name too.
  const std::string name = path.filename();
  return !pinned_.contains(ToRaw(absl::StripPrefix(name, kPartialPrefix))) && info.st_nlink == 1 &&
         ::unlink(path.c_str()) == 0;
}

}  // namespace muster

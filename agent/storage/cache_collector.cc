#include "agent/storage/cache_collector.h"

#include <malloc.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "agent/buckets/index.h"
#include "common/files/digest.h"
#include "common/os/impersonation.h"

namespace muster {
namespace {

constexpr std::string_view kDeletedPrefix = ".deleted-";
constexpr absl::Duration kDiskInterval = absl::Milliseconds(100);
// Room is kept for this many intervals of writing at the latest rate.
constexpr int64_t kIntervalsAhead = 20;

// Attempts hold a lock on the file `lock` while they use a setup, and set its mtime.
void DeleteOldSetups(const fs::path& folder, absl::Time oldest) {
  for (const fs::path& setup : ListFolder(folder)) {
    if (setup.filename().native().starts_with(kDeletedPrefix)) {
      RemoveAll(setup);
      continue;
    }
    const fs::path lock_path = setup / "lock";
    const auto is_old = [&] {
      struct stat info = {};
      return ::stat(lock_path.c_str(), &info) == 0 && absl::TimeFromTimespec(info.st_mtim) < oldest;
    };
    if (!is_old()) continue;
    absl::StatusOr<Fd> lock = OpenFile(lock_path, O_RDWR);
    if (!lock.ok() || ::flock(lock->get(), LOCK_EX | LOCK_NB) != 0) continue;
    // Moved first, so that no attempt finds half of it.
    const fs::path deleted = folder / (std::string(kDeletedPrefix) + RandomHex(6));
    if (!IsFileAt(*lock, lock_path) || !is_old() || ::rename(setup.c_str(), deleted.c_str()) != 0) {
      continue;
    }
    lock->Close();
    RemoveAll(deleted);
  }
}

}  // namespace

CacheCollector::CacheCollector(fs::path cache_folder, absl::Duration retention, FileCache& files,
                               const Accounts& accounts)
    : cache_folder_(std::move(cache_folder)),
      retention_(retention),
      files_(files),
      accounts_(accounts),
      thread_(absl::ZeroDuration(), [this] { return DeleteUnused(); }),
      disk_thread_(kDiskInterval, [this] { return WatchDisk(); }) {}

absl::Duration CacheCollector::WatchDisk() {
  const absl::Time start = absl::Now();
  const int64_t free_at_start = files_.FreeBytes();
  const int64_t written = std::clamp<int64_t>(free_before_ - free_at_start, 0, kGiB);
  files_.FreeSpace(kIntervalsAhead * written);
  const int64_t free = files_.FreeBytes();
  free_before_ = free == INT64_MAX ? 0 : free;
  // A disk that stays short must not keep a core busy with a large cache that is all in use.
  return free > free_at_start ? kDiskInterval : std::max(kDiskInterval, 10 * (absl::Now() - start));
}

void CacheCollector::DeleteSetups(absl::Time oldest) const {
  DeleteOldSetups(cache_folder_ / "setups", oldest);
  for (const fs::path& folder : ListFolder(accounts_.view() / "users")) {
    const std::optional<UnixIds> ids = accounts_.OwnerOf(folder);
    const Impersonation owner(ids);
    if (ids) DeleteOldSetups(folder / "setups", oldest);
  }
}

void CacheCollector::MakeRoom() const {
  files_.FreeSpace(0);
  DeleteSetups(absl::InfiniteFuture());
  for (const fs::path& folder : ListFolder(accounts_.view() / "users")) {
    const std::optional<UnixIds> ids = accounts_.OwnerOf(folder);
    const auto is_its = [&](const fs::path& job) {
      const std::optional<UnixIds> owner = accounts_.OwnerOf(job);
      return owner && owner->uid == ids->uid;
    };
    if (!ids || std::ranges::any_of(ListFolder(accounts_.AttemptsFolder()), is_its)) continue;
    const Impersonation owner(ids);
    // Moved first, so that a job that starts meanwhile does not find half of it.
    const fs::path deleted = folder / (std::string(kDeletedPrefix) + "cache");
    ::rename((folder / "home/.cache").c_str(), deleted.c_str());
    RemoveAll(deleted);
  }
}

absl::Duration CacheCollector::DeleteUnused() {
  const absl::Time oldest = absl::Now() - retention_;
  files_.Trim(oldest);
  buckets::Index::Trim(files_, oldest);
  DeleteSetups(oldest);
  ::malloc_trim(0);
  return CollectionInterval(retention_);
}

}  // namespace muster

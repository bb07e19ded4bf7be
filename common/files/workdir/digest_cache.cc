// A cache file has a heading, and then a line for each file: DIGEST INODE SIZE MTIME CTIME.
#include "common/files/workdir/digest_cache.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/files/digest.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr std::string_view kHeading = "muster digests 1\n";
constexpr int64_t kMaxCacheBytes = 512 * kMiB;
constexpr int64_t kFewestBytesWorthNoting = kMiB;
constexpr int64_t kFewestBytesWorthWaiting = 16 * kMiB;
constexpr absl::Duration kLongestTick = absl::Seconds(2);  // FAT's.
constexpr auto kKeptUnused = std::chrono::days(90);

std::string KeyOf(const LocalFile& file) {
  return absl::StrCat(file.stamp.inode, " ", file.stamp.size, " ", file.stamp.modified_nanos, " ",
                      file.changed_nanos);
}

std::string LineOf(const LocalFile& file) {
  return absl::StrCat(file.entry.digest(), " ", KeyOf(file), "\n");
}

// File times move in ticks, and a second write within one leaves no trace. So only what is read
// after its tick has passed can be noted.
absl::Time SettlesAt(const LocalFile& file) {
  const bool is_coarse = file.changed_nanos % 1'000'000 == 0;
  return absl::FromUnixNanos(file.changed_nanos) +
         (is_coarse ? kLongestTick : absl::Milliseconds(20));
}

void RemoveUnused(const fs::path& folder) {
  const auto oldest = fs::file_time_type::clock::now() - kKeptUnused;
  for (const fs::path& path : ListFolder(folder)) {
    std::error_code error;
    if (fs::last_write_time(path, error) < oldest && !error) fs::remove(path, error);
  }
}

}  // namespace

DigestCache::DigestCache(const fs::path& folder, const fs::path& root) {
  if (!folder.empty()) path_ = folder / DigestOf(root.native()).substr(0, 32);
}

void DigestCache::Recall(LocalFiles& files) const {
  const std::string text = ReadFile(path_, kMaxCacheBytes).value_or("");
  if (!text.starts_with(kHeading)) return;
  ::utimensat(AT_FDCWD, path_.c_str(), nullptr, 0);
  absl::flat_hash_map<std::string_view, std::string_view> digests;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    if (IsDigest(parts.first)) digests[parts.second] = parts.first;
  }
  for (auto& [path, file] : files) {
    if (!NeedsHashing(file)) continue;
    const auto known = digests.find(KeyOf(file));
    if (known != digests.end()) file.entry.set_digest(known->second);
  }
}

absl::Status DigestCache::Hash(LocalFiles& files, const ByteCounter& count,
                               const HashedListener& on_hashed) const {
  const Fd notes = BytesToHash(files) >= kFewestBytesWorthNoting ? Rewrite(files) : Fd();
  absl::Time settled = absl::Now();
  for (const auto& [path, file] : files) {
    const bool is_worth_waiting = NeedsHashing(file) &&
                                  file.stamp.size >= kFewestBytesWorthWaiting &&
                                  SettlesAt(file) <= absl::Now() + kLongestTick;
    if (is_worth_waiting) settled = std::max(settled, SettlesAt(file));
  }
  absl::SleepFor(settled - absl::Now());
  absl::Mutex writing;
  return HashFiles(files, count, [&](std::span<LocalFile* const> hashed) {
    if (on_hashed) on_hashed(hashed);
    if (!notes.valid()) return;
    std::string lines;
    for (const LocalFile* file : hashed) {
      if (SettlesAt(*file) <= settled) lines += LineOf(*file);
    }
    const absl::MutexLock lock(writing);
    WriteAll(notes, lines, path_).IgnoreError();
  });
}

void DigestCache::Forget() const { ::unlink(path_.c_str()); }

// With only what still holds, and open for more.
Fd DigestCache::Rewrite(const LocalFiles& files) const {
  if (path_.empty() || !MakeFolders(path_.parent_path(), 0700).ok()) return {};
  RemoveUnused(path_.parent_path());
  Forget();  // Another run that still writes to the old file must not mix its lines into this one.
  absl::StatusOr<Fd> notes = OpenFile(path_, O_WRONLY | O_CREAT | O_EXCL);
  std::string text(kHeading);
  for (const auto& [path, file] : files) {
    if (!file.entry.digest().empty()) text += LineOf(file);
  }
  return notes.ok() && WriteAll(*notes, text, path_).ok() ? *std::move(notes) : Fd();
}

}  // namespace muster

#include "coordinator/blobs/retention/blob_sweeper.h"

#include "absl/log/log.h"
#include "common/files/retention.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster {
namespace {

// While there is room, a blob stays for this long, for whoever has just read a record that held it.
constexpr absl::Duration kLongestGrace = absl::Seconds(30);

bool IsSymlink(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored);
}

}  // namespace

absl::Duration BlobSweeper::Grace() const {
  return std::min(kLongestGrace, CollectionInterval(retention_));
}

void BlobSweeper::NoteUnheld(const std::string& digest) {
  if (!held_.Contains(KeyOf(digest))) unheld_[digest] = absl::Now() + Grace();
}

void BlobSweeper::NoteReleased(const std::string& digest, const Release& release) {
  if (held_.Contains(KeyOf(digest))) return;
  NoteUnheld(digest);
  if (!release.requester.empty() || release.claims_since > absl::Now() - kClaimLifetime) {
    released_[KeyOf(digest)] = release;
  }
}

absl::Status BlobSweeper::NoteAllUnheld() {
  const auto look_at = [&](const fs::path& path) {
    const std::string digest = path.stem();
    if (!IsDigest(digest)) return;
    const bool is_held = held_.Contains(KeyOf(digest));
    if (!path.has_extension() && !is_held) unheld_.try_emplace(digest, absl::Now());
    // While it is a job's only copy, its owner may want to rescue what is left.
    if (path.extension() == kDamagedSuffix && (!is_held || blobs_.Find(digest).ok())) {
      guard_.Delete([&] { ::unlink(path.c_str()); });
    }
  };
  for (const BlobFolder& folder : blobs_.folders()) {
    for (const fs::path& shard : ListFolder(folder.root)) {
      if (guard_.stopping().HasBeenNotified()) return absl::CancelledError();
      if (shard.filename().native().size() != 2 || IsSymlink(shard)) continue;
      std::ranges::for_each(ListFolder(shard), look_at);
    }
  }
  return absl::OkStatus();
}

void BlobSweeper::Sweep(const Conditions& conditions) {
  if (unheld_.empty()) return;
  const absl::Time now = absl::Now();
  // Whoever is uploading may have claimed a released blob before its last job ended.
  const bool is_quiet = !released_.empty() && blobs_.LastActivity() < now - retention_;
  absl::erase_if(unheld_, [&](const auto& item) {
    const BlobKey key = KeyOf(item.first);
    const bool is_settled =
        held_.Contains(key) || TryToDelete(item.first, item.second, conditions, is_quiet, now);
    if (is_settled) released_.erase(key);
    return is_settled;
  });
  for (auto& [digest, due] : unheld_) {
    if (due <= now) due = now + Grace();
  }
  if (deleted_.count == 0 || now < deleted_.logged + CollectionInterval(retention_)) return;
  LOG(INFO) << "deleted " << Count(deleted_.count, "blob") << " (" << FormatBytes(deleted_.bytes)
            << ") that no job holds";
  deleted_ = {.logged = now};
}

bool BlobSweeper::TryToDelete(const std::string& digest, absl::Time due,
                              const Conditions& conditions, bool is_quiet, absl::Time now) {
  const auto found = released_.find(KeyOf(digest));
  const Release* release = found == released_.end() ? nullptr : &found->second;
  const bool is_requested = release != nullptr && !release->requester.empty();
  const bool is_urgent = conditions.is_short || (is_requested && conditions.hurries);
  if ((due > now && !is_urgent) || guard_.stopping().HasBeenNotified()) return false;
  BlobClaims::Terms terms = {now - kClaimLifetime, conditions.oldest_upload,
                             /*honours_downloads=*/!conditions.is_full && !is_requested};
  const bool has_no_client =
      is_requested ? usage_.LastClientOf(release->requester) < now - kClientPause : is_quiet;
  if (release != nullptr && has_no_client) {
    terms.clients_since = std::max(terms.clients_since, release->claims_since);
  }
  for (const BlobFolder& folder : blobs_.folders()) {
    const fs::path blob = folder.PathOf(digest);
    if (IsSymlink(blob.parent_path())) continue;
    std::optional<int64_t> freed;
    guard_.Delete([&] { freed = blobs_.claims().DeleteUnlessClaimed(blob, terms); });
    deleted_.count += freed ? 1 : 0;
    deleted_.bytes += freed.value_or(0);
  }
  if (blobs_.Find(digest).ok()) return false;
  if (blobs_.PartialBytes(digest) == 0) {
    usage_.ForgetUpload(digest);
  } else if (conditions.is_short || is_requested) {
    if (blobs_.claims().IsClaimedByNode(digest)) return false;
    DeletePartialUpload(blobs_.folders().front().PartialOf(digest));
  }
  return true;
}

void BlobSweeper::DeletePartialUpload(const fs::path& partial) {
  if (IsSymlink(partial.parent_path())) return;
  const Fd lock = TryLockPartialFile(partial);
  if (!lock.valid()) return;
  guard_.Delete([&] {
    ::unlink(partial.c_str());
    const std::string name = partial.filename();
    if (IsDigest(name) && !blobs_.Find(name).ok()) usage_.ForgetUpload(name);
  });
}

void BlobSweeper::SweepPartialUploads(bool is_full) {
  for (const BlobFolder& folder : blobs_.folders()) {
    if (IsSymlink(folder.incoming())) continue;
    for (const fs::path& partial : ListFolder(folder.incoming())) {
      const std::string name = partial.filename();
      // The others are copies, which nobody takes up again, or are of blobs that have arrived.
      const bool is_resumable = IsDigest(name) && !blobs_.Find(name).ok();
      absl::Duration lifetime = is_resumable ? kClaimLifetime : absl::Hours(1);
      // A client that was refused for lack of room has given up, but an agent tries again.
      if (is_full && !(is_resumable && blobs_.claims().IsClaimedByNode(name))) {
        lifetime = kLongestGrace;
      }
      if (absl::FromUnixNanos(StampOf(partial).modified_nanos) < absl::Now() - lifetime) {
        DeletePartialUpload(partial);
      }
    }
  }
}

}  // namespace muster

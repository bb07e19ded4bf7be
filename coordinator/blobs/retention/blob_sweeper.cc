#include "coordinator/blobs/retention/blob_sweeper.h"

#include "absl/log/log.h"
#include "common/files/retention.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "common/text/words.h"

namespace muster {
namespace {

// While there is room, a blob stays for this long, for whoever has just read a record that held it.
constexpr absl::Duration kLongestGrace = absl::Seconds(30);
constexpr size_t kBlobsPerDeletion = 1000;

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
  BlobPlace& place = blobs_.place();
  RETURN_IF_ERROR(place.List([&](const std::string& digest) {
    if (!held_.Contains(KeyOf(digest))) unheld_.try_emplace(digest, absl::Now());
    return guard_.stopping().HasBeenNotified() ? absl::CancelledError() : absl::OkStatus();
  }));
  for (const std::string& digest : place.ListDamaged()) {
    ASSIGN_OR_RETURN(const BlobPlace::Found intact, place.Find({&digest, 1}));
    // While it is a job's only copy, its owner may want to rescue what is left.
    if (held_.Contains(KeyOf(digest)) && !intact.front()) continue;
    guard_.Delete([&] { place.RemoveDamaged(digest); });
  }
  return absl::OkStatus();
}

void BlobSweeper::Sweep(const Conditions& conditions) {
  if (unheld_.empty()) return;
  const absl::Time now = absl::Now();
  // Whoever is uploading may have claimed a released blob before its last job ended.
  const bool is_quiet = !released_.empty() && blobs_.LastActivity() < now - retention_;
  std::vector<std::string> ripe;
  absl::erase_if(unheld_, [&](const auto& item) {
    const auto& [digest, due] = item;
    if (held_.Contains(KeyOf(digest))) {
      released_.erase(KeyOf(digest));
      return true;
    }
    const bool is_urgent = conditions.is_short || (conditions.hurries && IsRequested(digest));
    if (due <= now || is_urgent) ripe.push_back(digest);
    return false;
  });
  for (BlobPlace::Digests rest = ripe; !rest.empty() && guard_.GoesOn();) {
    const BlobPlace::Digests batch = rest.first(std::min(rest.size(), kBlobsPerDeletion));
    rest = rest.subspan(batch.size());
    const absl::Status status = DeleteUnclaimed(batch, conditions, is_quiet, now);
    if (status.ok()) continue;
    LOG(WARNING) << "blobs that no job holds are not being deleted: " << status.message();
    break;
  }
  for (auto& [digest, due] : unheld_) {
    if (due <= now) due = now + Grace();
  }
  if (deleted_.count == 0 || now < deleted_.logged + CollectionInterval(retention_)) return;
  LOG(INFO) << "deleted " << Count(deleted_.count, "blob") << " (" << FormatBytes(deleted_.bytes)
            << ") that no job holds";
  deleted_ = {.logged = now};
}

const BlobSweeper::Release* BlobSweeper::ReleaseOf(const std::string& digest) const {
  const auto found = released_.find(KeyOf(digest));
  return found == released_.end() ? nullptr : &found->second;
}

bool BlobSweeper::IsRequested(const std::string& digest) const {
  const Release* release = ReleaseOf(digest);
  return release != nullptr && !release->requester.empty();
}

BlobClaims::Terms BlobSweeper::TermsFor(const std::string& digest, const Conditions& conditions,
                                        bool is_quiet, absl::Time now) const {
  const Release* release = ReleaseOf(digest);
  const bool is_requested = IsRequested(digest);
  BlobClaims::Terms terms = {now - kClaimLifetime, conditions.oldest_upload,
                             /*honours_downloads=*/!conditions.is_full && !is_requested};
  if (release == nullptr) return terms;
  const bool has_no_client =
      is_requested ? usage_.LastClientOf(release->requester) < now - kClientPause : is_quiet;
  if (has_no_client) terms.clients_since = std::max(terms.clients_since, release->claims_since);
  return terms;
}

absl::Status BlobSweeper::DeleteUnclaimed(BlobPlace::Digests digests, const Conditions& conditions,
                                          bool is_quiet, absl::Time now) {
  BlobPlace& place = blobs_.place();
  ASSIGN_OR_RETURN(const BlobPlace::Found before, place.Find(digests));
  std::vector<BlobClaims::Candidate> candidates;
  for (size_t i = 0; i < digests.size(); ++i) {
    if (!before[i]) continue;
    candidates.push_back({digests[i], *before[i], TermsFor(digests[i], conditions, is_quiet, now)});
  }
  absl::Status removed;
  guard_.Delete([&] {
    blobs_.claims().DeleteUnclaimed(
        candidates, [&](BlobPlace::Digests unclaimed) { removed = place.Remove(unclaimed); });
  });
  RETURN_IF_ERROR(removed);
  ASSIGN_OR_RETURN(const BlobPlace::Found after, place.Find(digests));
  for (size_t i = 0; i < digests.size(); ++i) {
    if (after[i]) continue;
    deleted_.count += before[i] ? 1 : 0;
    deleted_.bytes += before[i].value_or(BlobInfo()).size;
    if (!ClearUpAfter(digests[i], conditions)) continue;
    released_.erase(KeyOf(digests[i]));
    unheld_.erase(digests[i]);
  }
  return absl::OkStatus();
}

bool BlobSweeper::ClearUpAfter(const std::string& digest, const Conditions& conditions) {
  if (blobs_.place().PartialBytes(digest) == 0) {
    usage_.ForgetUpload(digest);
  } else if (conditions.is_short || IsRequested(digest)) {
    if (blobs_.claims().IsClaimedByNode(digest)) return false;
    DeletePartialUpload(digest);
  }
  return true;
}

void BlobSweeper::DeletePartialUpload(const std::string& name) {
  guard_.Delete([&] {
    if (!blobs_.place().RemovePartialUpload(name)) return;
    if (IsDigest(name) && blobs_.IsKnownToLack(name)) usage_.ForgetUpload(name);
  });
}

void BlobSweeper::SweepPartialUploads(bool is_full) {
  for (const auto& [name, modified] : blobs_.place().ListPartialUploads()) {
    // The others are copies, which nobody takes up again, or are of blobs that have arrived.
    const bool is_resumable = IsDigest(name) && blobs_.IsKnownToLack(name);
    absl::Duration lifetime = is_resumable ? kClaimLifetime : absl::Hours(1);
    // A client that was refused for lack of room has given up, but an agent tries again.
    if (is_full && !(is_resumable && blobs_.claims().IsClaimedByNode(name))) {
      lifetime = kLongestGrace;
    }
    if (modified < absl::Now() - lifetime) DeletePartialUpload(name);
  }
}

}  // namespace muster

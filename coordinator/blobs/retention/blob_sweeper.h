// A blob goes once no job holds it and nobody claims it.
//
// Between a client's upload and its submit, or an agent's upload and its report, only a claim keeps
// a blob. A client's lasts a day, unless a job that held the blob has ended since, and so has made
// use of it. An agent's lasts for as long as its upload may.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "coordinator/blobs/blob_store.h"
#include "coordinator/blobs/retention/deletion_guard.h"
#include "coordinator/blobs/retention/disk_usage.h"
#include "coordinator/blobs/retention/held_blobs.h"

namespace muster {

// A client that is between its upload and its submit is heard from at least this often.
inline constexpr absl::Duration kClientPause = absl::Seconds(5);

// Deletes such blobs, and abandoned partial uploads. Not thread-safe.
class BlobSweeper {
 public:
  // Of a blob that clients' earlier claims no longer keep.
  struct Release {
    absl::Time claims_since;
    std::string requester;  // The user who has given it up; empty if it went for its age.
  };
  struct Conditions {
    bool is_short = false;     // Of room.
    bool is_full = false;      // New work is being refused.
    bool hurries = false;      // A user has just asked for a deletion.
    absl::Time oldest_upload;  // Of those that nodes have under way.
  };

  // The references must outlive this object. `retention` is the least that jobs' files get.
  BlobSweeper(const BlobStore& blobs, const HeldBlobs& held, DiskUsage& usage, DeletionGuard& guard,
              absl::Duration retention)
      : blobs_(blobs), held_(held), usage_(usage), guard_(guard), retention_(retention) {}

  // These name the blobs that may be of no use any more. Sweep looks at no others.
  void NoteUnheld(const std::string& digest);
  void NoteReleased(const std::string& digest, const Release& release);
  // Lists the place, for strays.
  absl::Status NoteAllUnheld();

  void Sweep(const Conditions& conditions);
  void SweepPartialUploads(bool is_full);

 private:
  absl::Duration Grace() const;
  const Release* ReleaseOf(const std::string& digest) const;
  bool IsRequested(const std::string& digest) const;
  BlobClaims::Terms TermsFor(const std::string& digest, const Conditions& conditions, bool is_quiet,
                             absl::Time now) const;
  absl::Status DeleteUnclaimed(BlobPlace::Digests digests, const Conditions& conditions,
                               bool is_quiet, absl::Time now);
  // For a blob that is gone. Returns whether nothing is left of it that needs another look.
  bool ClearUpAfter(const std::string& digest, const Conditions& conditions);
  void DeletePartialUpload(const std::string& name);

  const BlobStore& blobs_;
  const HeldBlobs& held_;
  DiskUsage& usage_;
  DeletionGuard& guard_;
  const absl::Duration retention_;
  absl::flat_hash_map<std::string, absl::Time> unheld_;  // By digest: when to look at each.
  absl::flat_hash_map<BlobKey, Release> released_;       // Some of those.
  struct {
    int64_t count = 0;
    int64_t bytes = 0;
    absl::Time logged;
  } deleted_;  // Since the last line in the log.
};

}  // namespace muster

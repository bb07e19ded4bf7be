// The coordinator's state folder, and the marks that tie it to a PostgreSQL store.
#pragma once

#include "common/os/files.h"
#include "coordinator/store/sql.h"

namespace muster {

struct StateFolder {
  fs::path root;

  fs::path sqlite_file() const { return root / "muster.db"; }
  // Where a restore keeps the one that it replaces, until it is done.
  fs::path replaced_sqlite_file() const { return root / "replaced.db"; }
  fs::path authority() const { return root / "authority.pem"; }
  fs::path secret_key(const fs::path& chosen) const {
    return chosen.empty() ? root / "secrets.key" : chosen;
  }
  fs::path blobs() const { return root / "blobs"; }
  fs::path claims() const { return blobs() / "claims"; }
  fs::path retention_clock() const { return root / "retention-clock"; }
  fs::path user_blobs() const { return root / "holdings"; }
  fs::path logs() const { return root / "logs"; }
  // Holds the store's id, a mark of the latest term, and what standbys ask the leader to find.
  fs::path postgres() const { return root / "postgres"; }
  // Exists while a restore has changed some of the files, but not all.
  fs::path restore_flag() const { return root / "restore-unfinished"; }

  // The store's location, given --store.
  std::string Location(const std::string& url) const {
    return url.empty() ? sqlite_file().native() : url;
  }

  // Makes the folder, and keeps out all but other coordinators on PostgreSQL.
  absl::StatusOr<Fd> LockShared() const;
  // Refuses one that the other kind of store uses, or that a restore has left unfinished.
  absl::Status CheckKind(bool is_postgres) const;

  // Refuses another cluster's folder, an empty one, or a copy from before the latest term.
  // `election` is from OpenElection.
  absl::Status CheckBelongsTo(sql::Database& election) const;
  // Makes it this cluster's.
  absl::Status Bind(sql::Database& election) const;
  // Also makes it the only one that will do. For the holder of this term's lease.
  absl::Status Mark(sql::Database& election, int64_t term) const;
};

absl::StatusOr<std::string> ClusterIdOf(sql::Database& election);
// Whether the cluster's files are mirrored, so that any folder will do. Mark ends that.
absl::StatusOr<bool> NeedsNoFolder(sql::Database& election);
absl::Status MarkNeedsNoFolder(sql::Database& election, int64_t term);

}  // namespace muster

// Writes a backup of a cluster that goes on running.
#pragma once

#include "coordinator/blobs/blob_store.h"
#include "coordinator/store/backup/backup_file.h"
#include "coordinator/store/log_store.h"
#include "coordinator/store/state_folder.h"

namespace muster {

// The small files, by their names in a backup.
inline constexpr char kAuthorityEntry[] = "authority.pem";
inline constexpr char kSecretKeyEntry[] = "secrets.key";

struct BackupSource {
  std::string store_location;
  StateFolder folder;
  fs::path secret_key;  // Empty leaves it out.
  const BlobStore& blobs;
  const LogStore& logs;
};

// Nothing may delete a blob or a log meanwhile. Returns a line for each file of a job that the
// backup lacks, because it is damaged or lost.
absl::StatusOr<std::vector<std::string>> WriteBackup(const BackupSource& source,
                                                     const ByteSink& sink);

}  // namespace muster

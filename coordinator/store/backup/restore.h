// Puts a backup in place, in three steps of which only the last changes what anyone sees.
#pragma once

#include <map>

#include "coordinator/store/backup/access_history.h"
#include "coordinator/store/backup/backup.h"
#include "coordinator/store/store.h"

namespace muster {

// Room in a state folder for a restore's files, which go away with this object.
class RestoreScratch {
 public:
  explicit RestoreScratch(const StateFolder& folder) : path_(folder.root / "restoring") {
    RemoveAll(path_);
  }
  RestoreScratch(const RestoreScratch&) = delete;
  ~RestoreScratch() { RemoveAll(path_); }

  const fs::path& path() const { return path_; }

 private:
  const fs::path path_;
};

class Restore {
 public:
  // Reads all of the file. INVALID_REQUEST unless it is whole, and of a version that is known.
  static absl::StatusOr<Restore> Check(const fs::path& backup);

  // The CA, and the secret key if it has that, by entry name.
  const std::map<std::string, std::string>& small_files() const { return small_files_; }

  // Adds its blobs to the store's, and makes its logs ready.
  absl::Status Unpack(const BlobStore& blobs, const RestoreScratch& scratch);
  // Replaces the store's rows in one transaction, under a higher epoch, and then the logs.
  // `before` is from the cluster that it replaces, and `user` is for the audit log.
  absl::Status Apply(Store& store, const AccessHistory& before, const std::string& user,
                     const StateFolder& folder, const RestoreScratch& scratch);

  std::string Summary() const;

 private:
  explicit Restore(fs::path backup) : backup_(std::move(backup)) {}

  absl::Status ReplaceRows(sql::Database& database) const;
  absl::Status CarryOver(Store& store, const AccessHistory& before, const std::string& user);

  fs::path backup_;
  int64_t epoch_ = 0;
  absl::Time time_;
  int64_t jobs_ = 0;
  int64_t damaged_blobs_ = 0;
  int64_t suspended_tokens_ = 0;
  std::map<std::string, std::string> small_files_;
};

}  // namespace muster

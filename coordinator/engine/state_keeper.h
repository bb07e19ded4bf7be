// Opens, for one term, what a cluster keeps besides its database. With both PostgreSQL and a bucket
// none of that depends on the state folder, which the leader fills from them as it begins.
#pragma once

#include <map>
#include <optional>

#include "coordinator/blobs/blob_store.h"
#include "coordinator/security/vault.h"
#include "coordinator/store/state_folder.h"
#include "coordinator/store/state_mirror.h"

namespace muster {

class StateKeeper {
 public:
  struct Options {
    StateFolder folder;
    std::string store_url;
    StorageOptions storage;
    fs::path secret_key;  // Empty: in the state folder.
    int64_t term = 0;
    // For a restore, whose files count and not the mirror's.
    bool is_restoring = false;
    bool takes_over_bucket = false;
  };

  // For the holder of the lease. It moves the blobs into the bucket, if they are not there yet.
  static absl::StatusOr<std::unique_ptr<StateKeeper>> Open(Options options);

  const BlobStore& blobs() const { return *blobs_; }
  StateMirror& mirror() const { return mirror_ != nullptr ? *mirror_ : StateMirror::None(); }

  // Fills the folder from the mirror. The first time, it fills the mirror from the folder.
  absl::Status Synchronize();
  // After the authority or a connection file may have changed. Not thread-safe.
  absl::Status KeepCredentials();

 private:
  explicit StateKeeper(Options options) : options_(std::move(options)) {}

  absl::Status OpenMirror();
  absl::Status FillFolder();
  absl::Status FillMirror();
  // Returns whether the bucket has one.
  absl::StatusOr<bool> FetchKey();
  absl::Status OpenVault();

  const Options options_;
  std::shared_ptr<Bucket> bucket_;
  std::unique_ptr<sql::Database> database_;
  std::unique_ptr<StateMirror> mirror_;
  bool is_mirrored_ = false;
  std::optional<BlobStore> blobs_;
  std::optional<Vault> vault_;
  std::map<std::string, std::string> kept_credentials_;  // By file name.
};

// Refuses a coordinator without --blob-store, once the cluster in `election` has a bucket.
absl::Status CheckNeedsNoBucket(sql::Database& election);

}  // namespace muster

// The credentials are sealed in the database, and the key to them is in the bucket or in the file
// of --secret-key. So neither a copy of the database nor one of the bucket lets anybody in.
#include "coordinator/engine/state_keeper.h"

#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/store/postgres.h"
#include "coordinator/store/postgres_mirror.h"

namespace muster {
namespace {

constexpr char kKeyObject[] = "secrets.key";
constexpr const char* kCredentialFiles[] = {"authority.pem", "admin.yaml", "join.yaml"};
constexpr std::string_view kSealedFor = "the coordinators";  // No user can have this name.

fs::path SealedFolder(const StateFolder& folder) { return folder.root / "sealed"; }

fs::path BucketRecordIn(const StateFolder& folder) { return folder.blobs() / kBucketRecordName; }

}  // namespace

absl::StatusOr<std::unique_ptr<StateKeeper>> StateKeeper::Open(Options options) {
  std::unique_ptr<StateKeeper> keeper(new StateKeeper(std::move(options)));
  const Options& given = keeper->options_;
  BucketOptions bucket = {.takes_over = given.takes_over_bucket};
  if (!given.storage.bucket_url.empty()) {
    ASSIGN_OR_RETURN(keeper->bucket_, OpenBucket(given.storage.bucket_url));
    bucket.bucket = keeper->bucket_;
  }
  if (keeper->bucket_ != nullptr && !given.store_url.empty()) {
    RETURN_IF_ERROR(keeper->OpenMirror());
    // The same for each coordinator, in case the first dies between marking and mirroring.
    if (!given.is_restoring) {
      ASSIGN_OR_RETURN(bucket.new_id, ClusterIdOf(*keeper->database_));
    }
  }
  ASSIGN_OR_RETURN(keeper->blobs_,
                   BlobStore::Open(given.folder.blobs(), given.storage, bucket, keeper->mirror()));
  return keeper;
}

absl::Status StateKeeper::OpenMirror() {
  const StateFolder& folder = options_.folder;
  ASSIGN_OR_RETURN(database_, sql::OpenPostgres(options_.store_url));
  ASSIGN_OR_RETURN(mirror_,
                   OpenPostgresMirror({folder.root, options_.store_url, bucket_, options_.term}));
  ASSIGN_OR_RETURN(is_mirrored_, NeedsNoFolder(*database_));
  if (!is_mirrored_) return absl::OkStatus();
  RETURN_IF_ERROR(mirror_->Fetch(BucketRecordIn(folder)));
  is_mirrored_ = !options_.is_restoring;
  return is_mirrored_ ? mirror_->Fetch(folder.claims()) : absl::OkStatus();
}

absl::Status StateKeeper::Synchronize() {
  if (mirror_ == nullptr) return absl::OkStatus();
  return is_mirrored_ ? FillFolder() : FillMirror();
}

absl::StatusOr<bool> StateKeeper::FetchKey() {
  const absl::StatusOr<std::string> key = bucket_->Get(kKeyObject, 0, kKiB);
  if (absl::IsNotFound(key.status())) return false;
  RETURN_IF_ERROR(key.status());
  RETURN_IF_ERROR(WritePrivateFile(options_.folder.secret_key({}), *key));
  return true;
}

absl::Status StateKeeper::OpenVault() {
  ASSIGN_OR_RETURN(vault_, Vault::Open(options_.folder.secret_key(options_.secret_key)));
  return absl::OkStatus();
}

absl::Status StateKeeper::FillFolder() {
  const StateFolder& folder = options_.folder;
  if (options_.secret_key.empty()) {
    ASSIGN_OR_RETURN(const bool has_key, FetchKey());
    if (!has_key) {
      return absl::FailedPreconditionError(absl::StrCat(bucket_->url(), " has no ", kKeyObject,
                                                        "; give this cluster's --secret-key"));
    }
  }
  RETURN_IF_ERROR(OpenVault());
  RETURN_IF_ERROR(mirror_->Fetch(SealedFolder(folder)));
  for (const char* name : kCredentialFiles) {
    const std::string sealed = ReadFile(SealedFolder(folder) / name, 2 * kMiB).value_or("");
    if (sealed.empty()) continue;
    const std::optional<std::string> content = vault_->Unseal(kSealedFor, name, sealed);
    if (!content) {
      return absl::FailedPreconditionError(
          absl::StrCat("this cluster's ", name, " does not open with ",
                       Printable(folder.secret_key(options_.secret_key).native()),
                       "; give the cluster's own --secret-key, or restore a backup"));
    }
    RETURN_IF_ERROR(WritePrivateFile(folder.root / name, *content));
    kept_credentials_[name] = *content;
  }
  RETURN_IF_ERROR(mirror_->Fetch(folder.user_blobs()));
  RETURN_IF_ERROR(mirror_->Fetch(folder.retention_clock()));
  // They are fetched job by job, when they are needed.
  RemoveAll(folder.logs());
  return MakeFolders(folder.logs(), 0700);
}

absl::Status StateKeeper::FillMirror() {
  const StateFolder& folder = options_.folder;
  const bool keeps_key = options_.secret_key.empty();
  // A backup may lack the key, and then the bucket may have the only one.
  if (keeps_key && FileSize(folder.secret_key({})) == 0) RETURN_IF_ERROR(FetchKey().status());
  RETURN_IF_ERROR(OpenVault());
  if (keeps_key) {
    ASSIGN_OR_RETURN(const std::string key, ReadFile(folder.secret_key({}), kKiB));
    RETURN_IF_ERROR(bucket_->Put(kKeyObject, key));
  }
  RemoveAll(SealedFolder(folder));
  // Of the cluster that a restore replaces, whose database may be gone.
  if (options_.is_restoring) RETURN_IF_ERROR(DeleteUnder(*bucket_, "state/"));
  for (const fs::path& path : {SealedFolder(folder), folder.logs(), folder.user_blobs(),
                               folder.retention_clock(), folder.claims(), BucketRecordIn(folder)}) {
    RETURN_IF_ERROR(mirror_->Remove(path));
    RETURN_IF_ERROR(mirror_->Save(path));
  }
  RETURN_IF_ERROR(KeepCredentials());
  return MarkNeedsNoFolder(*database_, options_.term);
}

absl::Status StateKeeper::KeepCredentials() {
  if (mirror_ == nullptr) return absl::OkStatus();
  for (const char* name : kCredentialFiles) {
    const std::string content = ReadFile(options_.folder.root / name, kMiB).value_or("");
    if (content.empty() || content == kept_credentials_[name]) continue;
    const fs::path sealed = SealedFolder(options_.folder) / name;
    RETURN_IF_ERROR(MakeFolders(sealed.parent_path(), 0700));
    RETURN_IF_ERROR(WritePrivateFile(sealed, vault_->Seal(kSealedFor, name, content)));
    RETURN_IF_ERROR(mirror_->Save(sealed));
    kept_credentials_[name] = content;
  }
  return absl::OkStatus();
}

absl::Status CheckNeedsNoBucket(sql::Database& election) {
  ASSIGN_OR_RETURN(const bool is_mirrored, NeedsNoFolder(election));
  if (!is_mirrored) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string record,
                   ReadMirrored(election, BucketRecordIn(StateFolder()).native()));
  return CheckNamesNoBucket(record);
}

}  // namespace muster

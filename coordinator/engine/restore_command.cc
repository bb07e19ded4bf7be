#include "coordinator/engine/restore_command.h"

#include <sys/stat.h>

#include <csignal>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/config/daemon_flags.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/engine/settings.h"
#include "coordinator/engine/state_keeper.h"
#include "coordinator/store/backup/restore.h"
#include "coordinator/store/lease.h"
#include "coordinator/store/postgres.h"

namespace muster {
namespace {

using config::Field;

struct RestoreOptions {
  fs::path backup;
  StateFolder folder;
  std::string store_url;
  fs::path secret_key;
  StorageOptions storage;
  bool overwrite = false;
};

config::DaemonDescription DescribeRestore(RestoreOptions& options) {
  return {.name = "muster-coordinator restore",
          .summary = "Restores a backup for coordinators that are yet to start.",
          .example = "muster-coordinator restore --from cluster.backup --state-dir /var/lib/muster",
          .variable_prefix = "MUSTER_COORDINATOR_",
          .flags = {{.name = "from",
                     .value_name = "FILE",
                     .help = "The backup",
                     .read = [&](const Field& f) { options.backup = f.Text(); },
                     .required = true},
                    {.name = "state-dir",
                     .value_name = "DIR",
                     .help = "The coordinators' state folder",
                     .read = [&](const Field& f) { options.folder.root = f.Text(); },
                     .required = true},
                    {"store", "URL", "Their PostgreSQL database (default: SQLite)",
                     [&](const Field& f) { options.store_url = ReadStoreUrl(f); }},
                    {"secret-key", "FILE", "Where the key to users' secrets goes",
                     [&](const Field& f) { options.secret_key = f.Text(); }},
                    {"blob-dir", "DIR", "Where jobs' files go",
                     [&](const Field& f) { ReadBlobFolder(f, options.storage); }},
                    {"blob-store", "URL", "Or the s3://BUCKET/PREFIX where they go",
                     [&](const Field& f) { ReadBlobStore(f, options.storage); }},
                    {"overwrite", "", "Replace a cluster that is there",
                     [&](const Field& f) { options.overwrite = f.Boolean(); },
                     config::DaemonFlag::Arity::kSwitch}}};
}

absl::Status WouldOverwrite(std::string_view what) {
  return absl::FailedPreconditionError(
      absl::StrCat(what, ", so nothing was changed; add --overwrite to replace it"));
}

absl::Status CheckIsVacant(const RestoreOptions& options, const Restore& restore) {
  std::error_code ignored;
  const StateFolder& folder = options.folder;
  if (fs::exists(folder.sqlite_file(), ignored) || fs::exists(folder.authority(), ignored)) {
    return WouldOverwrite(Printable(folder.root.native()) + " holds a cluster");
  }
  const fs::path key_file = folder.secret_key(options.secret_key);
  const auto key = restore.small_files().find(kSecretKeyEntry);
  if (key != restore.small_files().end() &&
      ReadFile(key_file, kKiB).value_or(key->second) != key->second) {
    return WouldOverwrite(Printable(key_file.native()) + " holds another key");
  }
  if (options.store_url.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto database, sql::OpenPostgres(options.store_url));
  ASSIGN_OR_RETURN(const int64_t version, database->SchemaVersion());
  if (version == 0) return absl::OkStatus();
  return WouldOverwrite(absl::StrCat("the store ", database->name(), " holds a cluster"));
}

// Waits out a leader that has died, but not one that renews its lease.
absl::StatusOr<std::unique_ptr<Lease>> TakeLease(sql::Database& election,
                                                 const LeaseOptions& options) {
  constexpr std::string_view kExpiry = "SELECT expires_millis FROM lease";
  ASSIGN_OR_RETURN(int64_t last_expiry, election.Integer(kExpiry));
  for (;; absl::SleepFor(absl::Milliseconds(100))) {
    ASSIGN_OR_RETURN(std::unique_ptr<Lease> lease, Lease::TryAcquire(election, options));
    if (lease != nullptr) return lease;
    ASSIGN_OR_RETURN(const int64_t expiry, election.Integer(kExpiry));
    if (expiry <= std::exchange(last_expiry, expiry)) continue;
    return absl::FailedPreconditionError(absl::StrCat("a coordinator is running on the store ",
                                                      election.name(), "; stop all of them first"));
  }
}

// It is moved, not deleted, so that a restore that is cut short still finds it the next time.
void SetSqliteAside(const StateFolder& folder) {
  const std::string current = folder.sqlite_file();
  const bool is_aside = FileSize(folder.replaced_sqlite_file()) > 0;
  for (const char* suffix : {"-wal", "-shm", ""}) {
    const std::string aside = folder.replaced_sqlite_file().native() + suffix;
    if (!is_aside) ::rename((current + suffix).c_str(), aside.c_str());
    RemoveAll(current + suffix);
  }
}

// Empty if there is none, or if it is what is damaged.
AccessHistory AccessHistoryAt(const std::string& location) {
  absl::StatusOr<Store> store = Store::Open(location);
  return store.ok() ? ReadAccessHistory(*store).value_or(AccessHistory()) : AccessHistory();
}

absl::Status Replace(const RestoreOptions& options, Restore& restore, int64_t term) {
  const StateFolder& folder = options.folder;
  const RestoreScratch scratch(folder);
  // This folder's may be from an earlier term, and of users whose names have passed on.
  if (FileSize(folder.blobs() / kBucketRecordName) > 0) RemoveAll(folder.user_blobs());
  // This is the way back from a bucket to folders.
  if (options.storage.bucket_url.empty()) RemoveAll(folder.blobs() / kBucketRecordName);
  ASSIGN_OR_RETURN(const std::unique_ptr<StateKeeper> keeper,
                   StateKeeper::Open({folder, options.store_url, options.storage,
                                      options.secret_key, term, /*is_restoring=*/true,
                                      /*takes_over_bucket=*/options.overwrite}));
  RETURN_IF_ERROR(restore.Unpack(keeper->blobs(), scratch));
  RETURN_IF_ERROR(WritePrivateFile(folder.restore_flag(), ""));
  for (const auto& [name, content] : restore.small_files()) {
    const bool is_key = name == kSecretKeyEntry;
    RETURN_IF_ERROR(WritePrivateFile(
        is_key ? folder.secret_key(options.secret_key) : folder.root / name, content));
  }
  SetSqliteAside(folder);
  const bool had_sqlite = FileSize(folder.replaced_sqlite_file()) > 0;
  const AccessHistory before = AccessHistoryAt(had_sqlite ? folder.replaced_sqlite_file().native()
                                                          : folder.Location(options.store_url));
  RemoveAll(folder.postgres());
  ASSIGN_OR_RETURN(Store store, Store::Open(folder.Location(options.store_url)));
  ASSIGN_OR_RETURN(const absl::Time now, store.database().Now());
  // Records that do not load are no obstacle once the epoch has begun.
  const absl::Status begun = store.BeginEpoch(now, term).status();
  if (!absl::IsDataLoss(begun)) RETURN_IF_ERROR(begun);
  RETURN_IF_ERROR(restore.Apply(store, before, /*user=*/"", folder, scratch));
  return keeper->Synchronize();
}

absl::Status ReplaceInPostgres(const RestoreOptions& options, Restore& restore) {
  const LeaseOptions asking = {options.store_url, "restore " + RandomHex(8), absl::Seconds(10)};
  ASSIGN_OR_RETURN(const auto election, OpenElection(asking));
  ASSIGN_OR_RETURN(const std::unique_ptr<Lease> lease, TakeLease(*election, asking));
  RETURN_IF_ERROR(Replace(options, restore, lease->term()));
  // A new id, so that no folder of the cluster that was there passes for this one's.
  RETURN_IF_ERROR(election->RunScript(
      "DELETE FROM coordinators; UPDATE lease SET cluster_id = gen_random_uuid()::text::bytea"));
  if (!options.storage.bucket_url.empty()) return options.folder.Bind(*election);
  RETURN_IF_ERROR(election->RunScript("DROP TABLE IF EXISTS state_files"));
  return options.folder.Mark(*election, lease->term());
}

// Root restores for a coordinator that runs as another account, which owns the state folder.
void GiveFilesToOwner(const RestoreOptions& options) {
  struct stat owner = {};
  if (::geteuid() != 0 || ::stat(options.folder.root.c_str(), &owner) != 0 || owner.st_uid == 0) {
    return;
  }
  const auto give = [&](const fs::path& path) {
    struct stat info = {};
    if (::lstat(path.c_str(), &info) != 0 || info.st_uid != 0 || S_ISLNK(info.st_mode)) return;
    PLOG_IF(WARNING, ::lchown(path.c_str(), owner.st_uid, owner.st_gid) != 0)
        << "cannot give " << path << " to the owner of the state folder";
  };
  for (const fs::path& top :
       {options.folder.root, options.storage.blob_folder, options.secret_key}) {
    give(top);
    std::error_code ignored;
    for (fs::recursive_directory_iterator it(top, ignored), end; it != end; it.increment(ignored)) {
      give(it->path());
    }
  }
}

absl::Status RunRestore(const RestoreOptions& options) {
  ASSIGN_OR_RETURN(Restore restore, Restore::Check(options.backup));
  if (!options.overwrite) RETURN_IF_ERROR(CheckIsVacant(options, restore));
  const StateFolder& folder = options.folder;
  const absl::StatusOr<Fd> lock = LockStateFolder(folder.root, "coordinator");
  if (absl::IsFailedPrecondition(lock.status())) {
    return absl::FailedPreconditionError(
        absl::StrCat("a coordinator is running in ", Printable(folder.root.native()),
                     "; stop all of them, or leave out --state-dir to restore through the leader"));
  }
  RETURN_IF_ERROR(lock.status());
  const absl::Cleanup hand_over = [&] { GiveFilesToOwner(options); };
  RETURN_IF_ERROR(options.store_url.empty() ? Replace(options, restore, /*term=*/0)
                                            : ReplaceInPostgres(options, restore));
  for (const char* suffix : {"", "-wal", "-shm"}) {
    RemoveAll(folder.replaced_sqlite_file().native() + suffix);
  }
  RemoveAll(folder.restore_flag());
  RETURN_IF_ERROR(SyncPath(folder.root));
  std::cerr << restore.Summary() << "\nnow start the coordinator, with the same flags\n";
  return absl::OkStatus();
}

}  // namespace

int RestoreMain(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  RestoreOptions options;
  if (const auto exit_code = ReadDaemonFlags(DescribeRestore(options), argc, argv))
    return *exit_code;
  return config::DaemonExitCode(RunRestore(options));
}

}  // namespace muster

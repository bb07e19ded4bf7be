#include <atomic>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "common/rpc/backup_trailer.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "coordinator/blobs/disk_space.h"
#include "coordinator/services/services.h"
#include "coordinator/store/backup/restore.h"
#include "muster/v1/backup.grpc.pb.h"

namespace muster {
namespace {

using Upload = grpc::ServerReader<v1::RestoreBackupRequest>;

// Peers take 8 KiB of trailers, and base64 adds a third.
constexpr size_t kMaxLossesBytes = 4000;

void ReportLosses(const std::vector<std::string>& losses, grpc::ServerContext& call) {
  std::string text;
  int left_out = 0;
  for (const std::string& loss : losses) {
    LOG(ERROR) << "the backup lacks a file that is damaged or lost, of " << loss;
    if (text.size() + loss.size() < kMaxLossesBytes) {
      absl::StrAppend(&text, loss, "\n");
    } else {
      ++left_out;
    }
  }
  if (left_out > 0) absl::StrAppend(&text, left_out, " more, which the coordinator's log names\n");
  if (!text.empty()) call.AddTrailingMetadata(kBackupLossesTrailer, text);
}

class BackupService final : public v1::BackupService::Service {
 public:
  BackupService(BackupSource source, const Backend& backend, DeletionGuard& deletions)
      : source_(std::move(source)),
        engine_(backend.engine),
        credentials_(backend.credentials),
        gate_(backend.gate),
        after_files_(backend.after_files),
        deletions_(deletions) {}

  grpc::Status ReadBackup(grpc::ServerContext* call, const v1::ReadBackupRequest* request,
                          grpc::ServerWriter<v1::ReadBackupResponse>* writer) override {
    AuditBackup(credentials_.CallerOf(*call).name);
    const DeletionGuard::Pause pause(deletions_);
    const int64_t restores = restores_;
    BackupSource source = source_;
    if (request->without_secret_key()) source.secret_key.clear();
    v1::ReadBackupResponse response;
    const auto losses = WriteBackup(source, [&](std::string_view data) -> absl::Status {
      // The next leader's collector knows of no pause, and a restore replaces the logs.
      RETURN_IF_ERROR(engine_.CheckLeading());
      if (restores_ != restores) return absl::UnavailableError("the cluster has been restored");
      response.set_data(data);
      return writer->Write(response) ? absl::OkStatus() : absl::CancelledError();
    });
    if (losses.ok()) ReportLosses(*losses, *call);
    return ToGrpc(losses.status());
  }

  grpc::Status RestoreBackup(grpc::ServerContext* call, Upload* upload,
                             v1::RestoreBackupResponse* response) override {
    if (is_restoring_.exchange(true)) {
      return ToGrpc(InvalidRequest("another restore is under way; wait for its end"));
    }
    const absl::Cleanup done = [this] { is_restoring_ = false; };
    return ToGrpc(WithDiskFull(RestoreFrom(*call, *upload, *response)));
  }

 private:
  // A store that takes no changes is when a backup is needed most.
  void AuditBackup(const std::string& user) {
    const absl::Status status = engine_.Write([&](EngineState& state, absl::Time now) {
      state.store.Audit({now, user, "backup.read"});
      return absl::OkStatus();
    });
    LOG_IF(WARNING, !status.ok()) << "the backup by " << user << " is not in the audit log";
  }

  absl::Status RestoreFrom(grpc::ServerContext& call, Upload& upload,
                           v1::RestoreBackupResponse& response) {
    const std::string user = credentials_.CallerOf(call).name;
    const RestoreScratch scratch(source_.folder);
    const fs::path backup = scratch.path() / "backup";
    RETURN_IF_ERROR(MakeFolders(scratch.path(), 0700));
    ASSIGN_OR_RETURN(const Fd file, OpenFile(backup, O_WRONLY | O_CREAT | O_EXCL));
    for (v1::RestoreBackupRequest request; upload.Read(&request);) {
      RETURN_IF_ERROR(CheckRoom(scratch.path(), Writer::kNewWork));
      RETURN_IF_ERROR(WriteAll(file, request.data(), backup));
    }
    ASSIGN_OR_RETURN(Restore restore, Restore::Check(backup));
    RETURN_IF_ERROR(CheckIsSame(restore, kAuthorityEntry, source_.folder.authority()));
    RETURN_IF_ERROR(CheckIsSame(restore, kSecretKeyEntry, source_.secret_key));
    const DeletionGuard::Pause pause(deletions_);
    RETURN_IF_ERROR(restore.Unpack(source_.blobs, scratch));
    if (call.IsCancelled()) return absl::CancelledError();
    gate_.Closed(&call);  // The restore may undo this very token, but the caller gets its answer.
    RETURN_IF_ERROR(engine_.Rewrite([&](Store& store) -> absl::Status {
      ASSIGN_OR_RETURN(const AccessHistory before, ReadAccessHistory(store));
      ++restores_;
      after_files_.Forget();
      // Agents may go on from snapshots that the restored records do not have.
      source_.blobs.claims().DistrustPast();
      return source_.logs.ReplaceAll(
          [&] { return restore.Apply(store, before, user, source_.folder, scratch); });
    }));
    response.set_summary(restore.Summary());
    LOG(INFO) << response.summary();
    return absl::OkStatus();
  }

  // Another CA would lock this cluster's agents out, and another key would not open the secrets.
  static absl::Status CheckIsSame(const Restore& restore, const char* entry, const fs::path& own) {
    const auto theirs = restore.small_files().find(entry);
    if (theirs == restore.small_files().end()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string content, ReadFile(own, kMiB));
    if (content == theirs->second) return absl::OkStatus();
    return InvalidRequest(
        absl::StrCat("the backup is of another cluster: its ", entry,
                     " differs; stop the coordinator, and restore with --state-dir"));
  }

  const BackupSource source_;
  Engine& engine_;
  const Credentials& credentials_;
  Gate& gate_;
  AfterFiles& after_files_;
  DeletionGuard& deletions_;
  std::atomic<bool> is_restoring_ = false;
  std::atomic<int64_t> restores_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeBackupService(BackupSource source, const Backend& backend,
                                                 DeletionGuard& deletions) {
  return std::make_unique<BackupService>(std::move(source), backend, deletions);
}

}  // namespace muster

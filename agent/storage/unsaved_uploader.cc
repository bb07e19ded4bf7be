#include "agent/storage/unsaved_uploader.h"

#include <sys/stat.h>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "agent/storage/snapshot/unfinished.h"
#include "agent/storage/snapshot/uploader.h"
#include "common/files/retention.h"
#include "common/os/impersonation.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "muster/v1/agent_service.grpc.pb.h"

namespace muster {
namespace {

constexpr absl::Duration kFirstRetry = absl::Seconds(1);

// By the ctime, which the move to unsaved/ has set.
bool IsOlderThan(const fs::path& folder, absl::Duration age) {
  struct stat info = {};
  return ::lstat(folder.c_str(), &info) == 0 &&
         absl::TimeFromTimespec(info.st_ctim) < absl::Now() - age;
}

}  // namespace

UnsavedUploader::UnsavedUploader(std::shared_ptr<grpc::Channel> channel, const Accounts& accounts,
                                 Confiner& confiner, absl::Duration retention)
    : channel_(std::move(channel)),
      accounts_(accounts),
      confiner_(confiner),
      retention_(retention),
      thread_(&UnsavedUploader::Run, this) {}

UnsavedUploader::~UnsavedUploader() {
  is_stopping_ = true;
  Notify();
  thread_.join();
}

void UnsavedUploader::Run() {
  const absl::Duration usual = CollectionInterval(retention_);
  absl::Duration retry = kFirstRetry;
  for (WaitForAny({wakeup_.fd()}); !is_stopping_;) {
    wakeup_.Clear();
    const int64_t notices = notices_;
    bool has_failed = false;
    for (const fs::path& root : ListFolder(accounts_.view() / "unsaved")) {
      const std::optional<Launched> unsaved = ReadUnsaved(root, accounts_);
      const absl::StatusOr<bool> may_go = unsaved ? Deliver(*unsaved) : true;
      has_failed |= !may_go.ok();
      LOG_IF(WARNING, !may_go.ok() && !IsTransient(may_go.status()))
          << "cannot deliver " << accounts_.Outside(root) << ": " << may_go.status().message();
      if (!may_go.value_or(false) || !IsOlderThan(root, retention_)) continue;
      LOG(WARNING) << "deleting " << accounts_.Outside(root) << ", which is older than --retention";
      if (unsaved) ForgetUnsaved(unsaved->folder, accounts_);
      accounts_.Remove(root);
    }
    if (!has_failed) settled_notices_ = notices;
    WaitForAny({wakeup_.fd()}, has_failed ? std::min(retry, usual) : usual);
    retry = has_failed ? retry * 1.5 : kFirstRetry;
  }
}

absl::StatusOr<bool> UnsavedUploader::Deliver(const Launched& unsaved) {
  const AttemptFolder& folder = unsaved.folder;
  ASSIGN_OR_RETURN(v1::DeliverFilesResponse answer, CallDeliverFiles(folder.attempt_id(), ""));
  if (!answer.is_wanted() && !answer.is_stored()) return true;
  bool has_log = false;
  {
    const Impersonation owner(
        accounts_.OwnerOf(folder.root, unsaved.record.assignment().account()));
    const ScopedJail jail(IsImpersonating() ? nullptr : confiner_.JailFor(folder.root));
    // Release 0.1.0 did not record which of its uploads had failed.
    if (answer.is_wanted() || unsaved.record.format() < kAttemptFolderFormat) {
      const Transfer transfer(channel_, {.count =
                                             [this](int64_t /*bytes*/) {
                                               return is_stopping_ ? absl::CancelledError()
                                                                   : absl::OkStatus();
                                             },
                                         .attempt_id = folder.attempt_id()});
      Uploader uploader(unsaved.record, folder, transfer);
      ASSIGN_OR_RETURN(FolderScanner::Result scan, uploader.Scan("", /*is_last=*/true));
      // What is too much to store stays here for as long as its job does.
      if (!scan.error.empty()) return false;
      SetUnfinishedAside({}, "", {}, scan.files);
      ASSIGN_OR_RETURN(const std::string tree, uploader.Upload(scan.files, /*offers_all=*/true));
      ASSIGN_OR_RETURN(answer, CallDeliverFiles(folder.attempt_id(), tree));
      if (!answer.is_stored()) return true;
      LOG(INFO) << "delivered the files of " << folder.attempt_id();
    }
    // The end of its log may be nowhere else. The runner has deleted one that was sent in full.
    has_log = MayAccess(folder.log(), F_OK);
    for (const fs::path& path : ListFolder(folder.root)) {
      if (!IsUnder(folder.log().native(), path.native())) RemoveAll(path);
    }
  }
  ForgetUnsaved(folder, accounts_);
  if (!has_log) accounts_.Remove(folder.root);
  return false;
}

absl::StatusOr<v1::DeliverFilesResponse> UnsavedUploader::CallDeliverFiles(
    const std::string& attempt_id, const std::string& tree) const {
  v1::DeliverFilesRequest request;
  request.set_attempt_id(attempt_id);
  request.set_folder_tree(tree);
  grpc::ClientContext call;
  SetTimeout(call, absl::Minutes(1));
  v1::DeliverFilesResponse response;
  RETURN_IF_ERROR(
      FromGrpc(v1::AgentService::NewStub(channel_)->DeliverFiles(&call, request, &response)));
  return response;
}

}  // namespace muster

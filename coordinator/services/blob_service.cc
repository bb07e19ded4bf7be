#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/files/direct/limits.h"
#include "common/files/transfer.h"
#include "common/rpc/attempt_header.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "coordinator/blobs/disk_space.h"
#include "coordinator/blobs/signed_transfers.h"
#include "coordinator/core/jobs/attempt.h"
#include "coordinator/services/services.h"

namespace muster {
namespace {

absl::Status CheckDigests(const google::protobuf::RepeatedPtrField<std::string>& digests) {
  if (digests.size() <= kMaxDigestsPerCall && std::ranges::all_of(digests, IsDigest)) {
    return absl::OkStatus();
  }
  return InvalidRequest(absl::StrCat("a call takes at most ", kMaxDigestsPerCall,
                                     " digests, each of 64 lower-case hexadecimal digits"));
}

std::vector<std::string> DigestsIn(const v1::UploadBlobsRequest& request) {
  std::vector<std::string> digests = {request.chunk().digest()};
  for (const v1::BlobChunk& chunk : request.more_chunks()) digests.push_back(chunk.digest());
  std::erase_if(digests, std::not_fn(IsDigest));
  return digests;
}

// Who is uploading, and whom that counts for.
struct Uploader {
  Credential caller;
  Payer payer;           // Empty for an agent that names no job.
  bool is_late = false;  // An agent delivers what an attempt that is over has left.
};

class BlobService final : public v1::BlobService::Service {
 public:
  explicit BlobService(const Backend& backend)
      : engine_(backend.engine),
        shares_(backend.shares),
        blobs_(backend.blobs),
        credentials_(backend.credentials),
        permits_(backend.permits),
        gate_(backend.gate) {}

  grpc::Status FindMissingBlobs(grpc::ServerContext* call,
                                const v1::FindMissingBlobsRequest* request,
                                v1::FindMissingBlobsResponse* response) override {
    if (absl::Status status = CheckDigests(request->digests()); !status.ok()) return ToGrpc(status);
    const absl::StatusOr<Uploader> uploader = UploaderOf(*call);
    if (!uploader.ok()) return ToGrpc(uploader.status());
    const Credential& caller = uploader->caller;
    response->set_takes_more_chunks(true);
    if (caller.role != Role::kAgent) shares_.usage().NoteClient(caller.name);
    // A user shows that it has a file by sending it, even if another has sent the same.
    const bool trusts_digests = caller.role == Role::kAdmin || caller.role == Role::kAgent;
    std::vector<std::string> claimed;
    for (const std::string& digest : request->digests()) {
      const bool may_have = trusts_digests || permits_.Check(caller, std::vector{digest}).ok();
      if (may_have) claimed.push_back(digest);
    }
    // Also those that are missing, which may be written straight into a shared blob folder.
    caller.role == Role::kAgent ? blobs_.claims().AddForNode(caller.name, claimed)
                                : blobs_.claims().AddForClient(claimed);
    const absl::StatusOr<BlobPlace::Found> found = blobs_.Touch(claimed);
    if (!found.ok()) return ToGrpc(found.status());
    absl::flat_hash_set<std::string_view> present;
    for (size_t i = 0; i < claimed.size(); ++i) {
      if ((*found)[i]) present.insert(claimed[i]);
    }
    for (const std::string& digest : request->digests()) {
      if (present.contains(digest)) continue;
      response->add_digests(digest);
      const int64_t partial =
          permits_.MayResume(caller, digest) ? blobs_.place().PartialBytes(digest) : 0;
      if (partial > 0) (*response->mutable_partial_bytes())[digest] = partial;
    }
    // With a shared blob folder, this is the only call that comes before an agent's writes.
    if (caller.role != Role::kAgent || response->digests().empty()) return grpc::Status::OK;
    return ToGrpc(shares_.NoteIfDiskFull(uploader->payer.job_id, CheckRoomFor(*uploader)));
  }

  grpc::Status UploadBlobs(grpc::ServerContext* call,
                           grpc::ServerReader<v1::UploadBlobsRequest>* reader,
                           v1::UploadBlobsResponse* /*response*/) override {
    const absl::StatusOr<Uploader> uploader = UploaderOf(*call);
    if (!uploader.ok()) return ToGrpc(uploader.status());
    const Credential& caller = uploader->caller;
    UserBlobs::Sizes arrived;
    absl::Status status = Receive(*uploader, *reader, arrived);
    if (caller.role == Role::kUser) status.Update(permits_.user_blobs().Add(caller.name, arrived));
    for (const auto& [digest, size] : arrived) {
      if (status.ok()) permits_.NoteEnd(digest);
    }
    return ToGrpc(shares_.NoteIfDiskFull(uploader->payer.job_id, WithDiskFull(status)));
  }

  grpc::Status DownloadBlobs(grpc::ServerContext* call, const v1::DownloadBlobsRequest* request,
                             grpc::ServerWriter<v1::DownloadBlobsResponse>* writer) override {
    const Credential caller = credentials_.CallerOf(*call);
    absl::Status status = CheckDigests(request->digests());
    if (status.ok()) {
      status =
          permits_.Check(caller, std::vector(request->digests().begin(), request->digests().end()));
    }
    return ToGrpc(status.ok() ? SendBlobs(caller, *request, *writer) : status);
  }

  grpc::Status DescribeStorage(grpc::ServerContext* call,
                               const v1::DescribeStorageRequest* /*request*/,
                               v1::DescribeStorageResponse* response) override {
    *response = blobs_.shared_storage();
    const Credential caller = credentials_.CallerOf(*call);
    if (caller.role == Role::kUser) response->clear_blob_folder();
    if (const SignedTransfers* transfers = blobs_.place().signed_transfers()) {
      *response->mutable_direct_access() = transfers->AccessFor(SenderOf(caller).is_trusted);
    }
    return grpc::Status::OK;
  }

  grpc::Status SignDownloads(grpc::ServerContext* call, const v1::SignDownloadsRequest* request,
                             v1::SignDownloadsResponse* response) override {
    return ToGrpc(Sign(credentials_.CallerOf(*call), *request, *response));
  }

  grpc::Status SignUpload(grpc::ServerContext* call, const v1::SignUploadRequest* request,
                          v1::SignUploadResponse* response) override {
    return ToGrpc(Sign(*call, *request, *response));
  }

  grpc::Status FinishUploads(grpc::ServerContext* call, const v1::FinishUploadsRequest* request,
                             v1::FinishUploadsResponse* response) override {
    return ToGrpc(WithDiskFull(TakeIn(*call, *request, *response)));
  }

 private:
  static SignedTransfers::Sender SenderOf(const Credential& caller) {
    return {caller.token_digest, caller.role == Role::kAdmin || caller.role == Role::kAgent};
  }

  absl::StatusOr<SignedTransfers*> TransfersOf(const std::vector<std::string>& digests) const {
    if (digests.size() > kMaxSignedPerCall || !std::ranges::all_of(digests, IsDigest)) {
      return InvalidRequest(absl::StrCat("this call takes at most ", kMaxSignedPerCall,
                                         " digests, each of 64 lower-case hexadecimal digits"));
    }
    if (SignedTransfers* transfers = blobs_.place().signed_transfers()) return transfers;
    return InvalidRequest("this cluster has no object store; use UploadBlobs and DownloadBlobs");
  }

  absl::Status Sign(const Credential& caller, const v1::SignDownloadsRequest& request,
                    v1::SignDownloadsResponse& response) const {
    const std::vector<std::string> digests(request.digests().begin(), request.digests().end());
    ASSIGN_OR_RETURN(SignedTransfers* const transfers, TransfersOf(digests));
    RETURN_IF_ERROR(permits_.Check(caller, digests));
    // The coordinator does not see this download go on.
    if (caller.role != Role::kAgent) blobs_.claims().NoteDownload(kSignatureLifetime);
    for (const std::string& digest : digests) {
      ASSIGN_OR_RETURN(*response.add_requests(), transfers->SignDownload(digest));
    }
    return absl::OkStatus();
  }

  absl::Status Sign(const grpc::ServerContext& call, const v1::SignUploadRequest& request,
                    v1::SignUploadResponse& response) const {
    const std::string& digest = request.digest();
    ASSIGN_OR_RETURN(SignedTransfers* const transfers, TransfersOf({digest}));
    ASSIGN_OR_RETURN(const Uploader uploader, UploaderOf(call));
    const Credential& caller = uploader.caller;
    RETURN_IF_ERROR(transfers->CheckUpload(SenderOf(caller), request));
    if (caller.role == Role::kUser) RETURN_IF_ERROR(Reserve(caller, digest, request.size_bytes()));
    if (caller.role != Role::kAgent) {
      shares_.usage().NoteClient(caller.name);
      blobs_.claims().AddForClient({digest});
    }
    ASSIGN_OR_RETURN(response, transfers->SignUpload(SenderOf(caller), request));
    return absl::OkStatus();
  }

  // The user may write the blob and never say so, so it counts from the signature on.
  absl::Status Reserve(const Credential& user, const std::string& digest, int64_t bytes) const {
    const absl::MutexLock lock(reserving_);
    UserBlobs& user_blobs = permits_.user_blobs();
    RETURN_IF_ERROR(CheckAllowance(user, bytes - user_blobs.Reserved(user.name, digest)));
    user_blobs.Reserve(user.name, digest, bytes);
    return absl::OkStatus();
  }

  absl::Status TakeIn(const grpc::ServerContext& call, const v1::FinishUploadsRequest& request,
                      v1::FinishUploadsResponse& response) const {
    std::vector<std::string> digests;
    for (const auto& blob : request.blobs()) digests.push_back(blob.digest());
    ASSIGN_OR_RETURN(SignedTransfers* const transfers, TransfersOf(digests));
    ASSIGN_OR_RETURN(const Uploader uploader, UploaderOf(call));
    const Credential& caller = uploader.caller;
    // An agent has claimed them by asking whether they are missing.
    if (caller.role != Role::kAgent) blobs_.claims().AddForClient(digests);
    ASSIGN_OR_RETURN(const auto sizes, transfers->Finish(SenderOf(caller), request));
    UserBlobs::Sizes arrived;
    for (size_t i = 0; i < digests.size(); ++i) {
      if (sizes[i]) {
        arrived[digests[i]] = *sizes[i];
        shares_.usage().NoteUpload(uploader.payer, digests[i], *sizes[i]);
      } else {
        response.add_missing_digests(digests[i]);
      }
    }
    return caller.role == Role::kUser ? permits_.user_blobs().Add(caller.name, arrived)
                                      : absl::OkStatus();
  }

  absl::StatusOr<Uploader> UploaderOf(const grpc::ServerContext& call) const {
    Uploader uploader = {credentials_.CallerOf(call)};
    const std::string_view attempt_id = HeaderIn(call.client_metadata(), kAttemptHeader);
    if (uploader.caller.role != Role::kAgent) uploader.payer.user = uploader.caller.name;
    if (uploader.caller.role != Role::kAgent || attempt_id.empty()) return uploader;
    const auto take = [&](const JobRecord& job) {
      uploader.payer = {job.owner(), job.id()};
      uploader.is_late =
          IsFinal(job) || job.attempts().empty() || LastAttempt(job).id() != attempt_id;
      return job.collected() ? InvalidRequest("the job's files have been deleted")
                             : absl::OkStatus();
    };
    RETURN_IF_ERROR(engine_.Read([&](EngineState& state) -> absl::Status {
      if (const JobRecord* live = state.cluster.FindJob(JobOfAttempt(attempt_id)))
        return take(*live);
      ASSIGN_OR_RETURN(const std::optional<JobRecord> job,
                       state.store.FindJob(JobOfAttempt(attempt_id)));
      return job ? take(*job) : absl::OkStatus();
    }));
    return uploader;
  }

  absl::Status CheckRoomFor(const Uploader& uploader) const {
    if (uploader.caller.role != Role::kAgent) return shares_.CheckUpload(uploader.payer.user);
    const absl::Status room = shares_.CheckJobsFiles(uploader.payer.user);
    // An agent would wait DISK_FULL out, and meanwhile deliver nobody else's files.
    return room.ok() || !uploader.is_late
               ? room
               : ApiError(v1::ERROR_REASON_LIMIT_REACHED, room.message());
  }

  absl::Status Receive(const Uploader& uploader, grpc::ServerReader<v1::UploadBlobsRequest>& reader,
                       UserBlobs::Sizes& arrived) const {
    const Credential& caller = uploader.caller;
    std::string last_digest;
    // No share of a disk limits what cut-off uploads leave in an object store.
    const absl::Cleanup count_remains = [&] {
      if (caller.role != Role::kUser || !blobs_.place().disk().empty()) return;
      const int64_t left = IsDigest(last_digest) ? blobs_.place().PartialBytes(last_digest) : 0;
      if (left > 0) permits_.user_blobs().Reserve(caller.name, last_digest, left);
    };
    BlobUpload upload(blobs_);
    int64_t reserved_bytes = 0;  // Of `bytes`, these have been counted before.
    int64_t bytes = 0;
    std::optional<int64_t> blob_start;  // Within `bytes`, while a blob arrives.
    const auto take = [&](const v1::BlobChunk& chunk) -> absl::Status {
      const bool is_first = !blob_start;
      if (is_first && chunk.offset() > 0 && !permits_.MayResume(caller, chunk.digest())) {
        return absl::UnavailableError("that upload cannot go on; ask what is missing again");
      }
      const int64_t skipped =
          is_first ? std::clamp<int64_t>(chunk.offset(), 0, int64_t{1} << 50) : 0;
      blob_start = blob_start.value_or(bytes);
      bytes += skipped + std::ssize(chunk.data());
      if (is_first && caller.role == Role::kUser && !arrived.contains(chunk.digest())) {
        reserved_bytes += permits_.user_blobs().Reserved(caller.name, chunk.digest());
      }
      if (is_first) last_digest = chunk.digest();
      RETURN_IF_ERROR(CheckAllowance(caller, bytes - reserved_bytes));
      // A blob that comes in one piece leaves nothing to go on with.
      if (is_first && !chunk.last() && IsDigest(chunk.digest())) {
        permits_.NoteStart(caller, chunk.digest());
      }
      if (absl::Status accepted = upload.Accept(chunk); !accepted.ok()) {
        const bool was_discarded = IsDigest(chunk.digest()) &&
                                   blobs_.IsKnownToLack(chunk.digest()) &&
                                   blobs_.place().PartialBytes(chunk.digest()) == 0;
        if (was_discarded) shares_.usage().ForgetUpload(chunk.digest());
        return accepted;
      }
      shares_.usage().NoteUpload(uploader.payer, chunk.digest(), bytes - *blob_start);
      if (chunk.last()) arrived[chunk.digest()] = bytes - *std::exchange(blob_start, std::nullopt);
      return absl::OkStatus();
    };
    for (v1::UploadBlobsRequest request; reader.Read(&request);) {
      RETURN_IF_ERROR(CheckRoomFor(uploader));
      // An agent has claimed them by asking whether they are missing.
      if (caller.role != Role::kAgent) blobs_.claims().AddForClient(DigestsIn(request));
      RETURN_IF_ERROR(take(request.chunk()));
      for (const v1::BlobChunk& chunk : request.more_chunks()) RETURN_IF_ERROR(take(chunk));
    }
    return upload.Finish();
  }

  absl::Status CheckAllowance(const Credential& caller, int64_t more_bytes) const {
    if (caller.role != Role::kUser) return absl::OkStatus();
    const int64_t limit = gate_.limits().upload_bytes;
    UserBlobs& user_blobs = permits_.user_blobs();
    if (user_blobs.Bytes(caller.name) + more_bytes <= limit ||
        user_blobs.Recount(caller.name) + more_bytes <= limit) {
      return absl::OkStatus();
    }
    return ApiError(
        v1::ERROR_REASON_LIMIT_REACHED,
        absl::StrCat(
            "a user may keep ", FormatBytes(limit), " of uploads, and you have ",
            FormatBytes(user_blobs.Bytes(caller.name)),
            "; send less, use `mounts`, or ask the operator to raise `limits.upload_size`"));
  }

  absl::Status SendBlobs(const Credential& caller, const v1::DownloadBlobsRequest& request,
                         grpc::ServerWriter<v1::DownloadBlobsResponse>& writer) const {
    std::vector<BlobRange> ranges;
    for (const std::string& digest : request.digests()) {
      const auto offset = request.offsets().find(digest);
      ranges.push_back({digest, offset != request.offsets().end() ? offset->second : 0,
                        request.is_checked_by_caller()});
    }
    ChunkWriter<v1::DownloadBlobsResponse> chunks(writer, request.takes_more_chunks());
    absl::Status status = blobs_.place().Read(
        ranges, [&](const std::string& digest, std::string piece, bool is_last) {
          if (caller.role != Role::kAgent) blobs_.claims().NoteDownload();
          v1::BlobChunk& chunk = chunks.Next();
          chunk.set_digest(digest);
          chunk.set_data(std::move(piece));
          chunk.set_last(is_last);
          return chunks.Add(chunk) ? absl::OkStatus() : absl::CancelledError();
        });
    if (!chunks.Flush()) status.Update(absl::CancelledError());
    return status;
  }

  Engine& engine_;
  DiskShares& shares_;
  const BlobStore& blobs_;
  const Credentials& credentials_;
  BlobPermits& permits_;
  const Gate& gate_;
  mutable absl::Mutex reserving_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeBlobService(const Backend& backend) {
  return std::make_unique<BlobService>(backend);
}

}  // namespace muster

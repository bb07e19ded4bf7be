#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/files/direct/limits.h"
#include "common/files/transfer.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "coordinator/blobs/disk_space.h"
#include "coordinator/blobs/signed_transfers.h"
#include "coordinator/services/blobs/incoming_blobs.h"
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

class BlobService final : public v1::BlobService::Service {
 public:
  explicit BlobService(const Backend& backend)
      : backend_(backend),
        shares_(backend.shares),
        blobs_(backend.blobs),
        credentials_(backend.credentials),
        permits_(backend.permits),
        relay_(backend.engine) {}

  grpc::Status FindMissingBlobs(grpc::ServerContext* call,
                                const v1::FindMissingBlobsRequest* request,
                                v1::FindMissingBlobsResponse* response) override {
    if (absl::Status status = CheckDigests(request->digests()); !status.ok()) return ToGrpc(status);
    const absl::StatusOr<Uploader> uploader = Uploader::Of(backend_, *call);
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
    return ToGrpc(shares_.NoteIfDiskFull(uploader->payer.job_id, uploader->CheckRoom()));
  }

  grpc::Status UploadBlobs(grpc::ServerContext* call,
                           grpc::ServerReader<v1::UploadBlobsRequest>* reader,
                           v1::UploadBlobsResponse* /*response*/) override {
    const absl::StatusOr<Uploader> uploader = Uploader::Of(backend_, *call);
    if (!uploader.ok()) return ToGrpc(uploader.status());
    const absl::Status status = ReceiveBlobs(*uploader, relay_, *reader);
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

  grpc::Status FollowUpload(grpc::ServerContext* call, const v1::FollowUploadRequest* request,
                            grpc::ServerWriter<v1::FollowUploadResponse>* writer) override {
    return ToGrpc(relay_.Follow(request->id(), credentials_.CallerOf(*call).name, *call, *writer));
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
    ASSIGN_OR_RETURN(const Uploader uploader, Uploader::Of(backend_, call));
    const Credential& caller = uploader.caller;
    RETURN_IF_ERROR(transfers->CheckUpload(SenderOf(caller), request));
    if (caller.role == Role::kUser)
      RETURN_IF_ERROR(Reserve(uploader, digest, request.size_bytes()));
    if (caller.role != Role::kAgent) {
      shares_.usage().NoteClient(caller.name);
      blobs_.claims().AddForClient({digest});
    }
    ASSIGN_OR_RETURN(response, transfers->SignUpload(SenderOf(caller), request));
    return absl::OkStatus();
  }

  // The user may write the blob and never say so, so it counts from the signature on.
  absl::Status Reserve(const Uploader& uploader, const std::string& digest, int64_t bytes) const {
    const Credential& user = uploader.caller;
    const absl::MutexLock lock(reserving_);
    UserBlobs& user_blobs = permits_.user_blobs();
    RETURN_IF_ERROR(uploader.CheckAllowance(bytes - user_blobs.Reserved(user.name, digest)));
    user_blobs.Reserve(user.name, digest, bytes);
    return absl::OkStatus();
  }

  absl::Status TakeIn(const grpc::ServerContext& call, const v1::FinishUploadsRequest& request,
                      v1::FinishUploadsResponse& response) const {
    std::vector<std::string> digests;
    for (const auto& blob : request.blobs()) digests.push_back(blob.digest());
    ASSIGN_OR_RETURN(SignedTransfers* const transfers, TransfersOf(digests));
    ASSIGN_OR_RETURN(const Uploader uploader, Uploader::Of(backend_, call));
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

  const Backend backend_;
  DiskShares& shares_;
  const BlobStore& blobs_;
  const Credentials& credentials_;
  BlobPermits& permits_;
  UploadRelay relay_;
  mutable absl::Mutex reserving_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeBlobService(const Backend& backend) {
  return std::make_unique<BlobService>(backend);
}

}  // namespace muster

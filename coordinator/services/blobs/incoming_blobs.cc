#include "coordinator/services/blobs/incoming_blobs.h"

#include "common/files/chunk_writer.h"
#include "coordinator/services/jobs/submit.h"

namespace muster {
namespace {

// Keeps sums of what a sender claims from overflowing.
constexpr int64_t kLargestClaimedBytes = int64_t{1} << 50;

std::vector<std::string> DigestsIn(const v1::UploadBlobsRequest& request) {
  std::vector<std::string> digests = {request.chunk().digest()};
  for (const v1::BlobChunk& chunk : request.more_chunks()) digests.push_back(chunk.digest());
  std::erase_if(digests, std::not_fn(IsDigest));
  return digests;
}

// Empty unless the job would start at once.
std::vector<std::string> NodesFor(const Uploader& uploader, const v1::JobSpec& job) {
  if (uploader.caller.role == Role::kAgent) return {};
  v1::PlanJobRequest request;
  *request.mutable_spec() = job;
  request.mutable_spec()->clear_inputs();  // They have no digests yet.
  const absl::StatusOr<v1::PlanJobResponse> plan =
      PlanJob(uploader.backend, uploader.caller, request);
  if (!plan.ok() || !plan->starts_now()) return {};
  std::vector<std::string> nodes;
  for (const v1::NodeShare& share : plan->placement().nodes()) nodes.push_back(share.node());
  return nodes;
}

class IncomingBlobs {
 public:
  IncomingBlobs(const Uploader& uploader, UploadRelay& relay, UserBlobs::Sizes& arrived)
      : uploader_(uploader), relay_(relay), arrived_(arrived) {}
  IncomingBlobs(const IncomingBlobs&) = delete;

  ~IncomingBlobs() {
    feed_.reset();
    usage_.ForgetUpload(upload_->stand_in());
    upload_.reset();
    // No share of a disk limits what cut-off uploads leave in an object store.
    if (caller_.role != Role::kUser || !blobs_.place().disk().empty()) return;
    const int64_t left = IsDigest(name_) ? blobs_.place().PartialBytes(name_) : 0;
    if (left > 0) permits_.user_blobs().Reserve(caller_.name, name_, left);
  }

  absl::Status Receive(grpc::ServerReader<v1::UploadBlobsRequest>& reader) {
    bool is_first = true;
    for (v1::UploadBlobsRequest request; reader.Read(&request); is_first = false) {
      RETURN_IF_ERROR(uploader_.CheckRoom());
      if (is_first && request.has_job()) {
        followers_ = NodesFor(uploader_, request.job());
        continue;
      }
      // An agent has claimed them by asking whether they are missing.
      if (caller_.role != Role::kAgent) blobs_.claims().AddForClient(DigestsIn(request));
      RETURN_IF_ERROR(Take(request.chunk()));
      for (const v1::BlobChunk& chunk : request.more_chunks()) RETURN_IF_ERROR(Take(chunk));
    }
    return upload_->Finish();
  }

 private:
  absl::Status Take(const v1::BlobChunk& chunk) {
    const std::string& name = upload_->NameOf(chunk);
    const bool is_first = !blob_start_;
    const bool gives_digest = !is_first && name_ == upload_->stand_in() && name != name_;
    if (is_first && chunk.offset() > 0 && !permits_.MayResume(caller_, name)) {
      return absl::UnavailableError("that upload cannot go on; ask what is missing again");
    }
    blob_start_ = blob_start_.value_or(bytes_);
    if (is_first) bytes_ += std::clamp<int64_t>(chunk.offset(), 0, kLargestClaimedBytes);
    bytes_ += std::ssize(chunk.data());
    if (is_first && caller_.role == Role::kUser && !arrived_.contains(name)) {
      reserved_bytes_ += permits_.user_blobs().Reserved(caller_.name, name);
    }
    if (is_first || gives_digest) name_ = name;
    const int64_t announced = std::clamp<int64_t>(chunk.size_bytes(), 0, kLargestClaimedBytes);
    RETURN_IF_ERROR(
        uploader_.CheckAllowance(std::max(bytes_, *blob_start_ + announced) - reserved_bytes_));
    // A blob that ends here leaves nothing to go on with.
    if ((is_first || gives_digest) && !chunk.last() && IsDigest(chunk.digest())) {
      permits_.NoteStart(caller_, name);
    }
    if (gives_digest) usage_.ForgetUpload(upload_->stand_in());
    if (absl::Status accepted = upload_->Accept(chunk); !accepted.ok()) {
      const bool was_discarded =
          IsDigest(name) && blobs_.IsKnownToLack(name) && blobs_.place().PartialBytes(name) == 0;
      if (was_discarded) usage_.ForgetUpload(name);
      return accepted;
    }
    const int64_t size = bytes_ - *blob_start_;
    usage_.NoteUpload(uploader_.payer, name, size);
    if (is_first && !chunk.last()) OfferToNodes(chunk.size_bytes());
    if (feed_) feed_->GrowTo(size);
    if (!chunk.last()) return absl::OkStatus();
    if (feed_) feed_->Finish(name);
    feed_.reset();
    arrived_[name] = size;
    blob_start_.reset();
    return absl::OkStatus();
  }

  void OfferToNodes(int64_t size) {
    if (followers_.empty() || size < kLeastOverlappedBytes || size > kLargestClaimedBytes) return;
    if (Fd file = upload_->OpenToRead(); file.valid()) {
      feed_.emplace(relay_, std::move(file), size, caller_.name, followers_);
    }
  }

  const Uploader& uploader_;
  UploadRelay& relay_;
  UserBlobs::Sizes& arrived_;
  const Credential& caller_ = uploader_.caller;
  const BlobStore& blobs_ = uploader_.backend.blobs;
  BlobPermits& permits_ = uploader_.backend.permits;
  DiskUsage& usage_ = uploader_.backend.shares.usage();

  std::unique_ptr<BlobUpload> upload_ = std::make_unique<BlobUpload>(blobs_);
  std::vector<std::string> followers_;
  std::optional<UploadRelay::Feed> feed_;
  std::string name_;  // Of the latest blob.
  int64_t bytes_ = 0;
  int64_t reserved_bytes_ = 0;         // Of those, these have been counted before.
  std::optional<int64_t> blob_start_;  // Within `bytes_`, while a blob arrives.
};

}  // namespace

absl::Status ReceiveBlobs(const Uploader& uploader, UploadRelay& relay,
                          grpc::ServerReader<v1::UploadBlobsRequest>& reader) {
  BlobPermits& permits = uploader.backend.permits;
  UserBlobs::Sizes arrived;
  absl::Status status = IncomingBlobs(uploader, relay, arrived).Receive(reader);
  if (uploader.caller.role == Role::kUser) {
    status.Update(permits.user_blobs().Add(uploader.caller.name, arrived));
  }
  for (const auto& [digest, size] : arrived) {
    if (status.ok()) permits.NoteEnd(digest);
  }
  return status;
}

}  // namespace muster

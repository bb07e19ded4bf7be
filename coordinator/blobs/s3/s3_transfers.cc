#include "coordinator/blobs/s3/s3_transfers.h"

#include "absl/strings/str_cat.h"
#include "common/files/direct/limits.h"
#include "common/os/task_window.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "coordinator/blobs/s3/s3_writer.h"

namespace muster {
namespace {

constexpr int64_t kSmallestDirectBlob = 32 * kKiB;
// S3's own limits.
constexpr int64_t kLargestPut = 5 * kGiB;
constexpr int64_t kLargestObject = 5 * 1024 * kGiB;
constexpr size_t kMd5Bytes = 16;
constexpr size_t kMostFinishedAtOnce = 32;
constexpr char kMarkName[] = "muster-sender";

class S3Transfers final : public SignedTransfers {
 public:
  S3Transfers(Bucket& bucket, StoreChecks checks, BlobIndex& index, OpenUploads& uploads)
      : bucket_(bucket), checks_(std::move(checks)), index_(index), uploads_(uploads) {}

  v1::DirectAccess AccessFor(bool is_trusted) const override {
    v1::DirectAccess access;
    access.set_min_bytes(kSmallestDirectBlob);
    if (IsInParts(is_trusted)) {
      access.set_max_upload_bytes(kLargestObject);
      access.set_part_bytes(kS3PartBytes);
    } else if (checks_.checks_sha256) {
      access.set_max_upload_bytes(kLargestPut);
    }
    return access;
  }

  absl::StatusOr<v1::SignedRequest> SignDownload(const std::string& digest) override {
    v1::SignedRequest request;
    ASSIGN_OR_RETURN(*request.mutable_url(),
                     bucket_.SignGet(BlobKeyOf(digest), kSignatureLifetime));
    return request;
  }

  absl::Status CheckUpload(const Sender& sender,
                           const v1::SignUploadRequest& request) const override {
    const v1::DirectAccess access = AccessFor(sender.is_trusted);
    if (request.size_bytes() < access.min_bytes() ||
        request.size_bytes() > access.max_upload_bytes()) {
      return InvalidRequest(
          "you may not write a blob of this size into the object store; send it with UploadBlobs");
    }
    const int64_t count = PartPlan(request.size_bytes(), access.part_bytes()).count();
    const size_t md5_bytes = access.part_bytes() > 0 ? kMd5Bytes : 0;
    if (IsDigest(request.digest()) && request.part() >= 0 && request.part() < count &&
        request.md5().size() == md5_bytes) {
      return absl::OkStatus();
    }
    return InvalidRequest(absl::StrCat("this upload needs a digest, a part from 0 to ", count - 1,
                                       ", and an MD5 of ", md5_bytes, " bytes"));
  }

  absl::StatusOr<v1::SignUploadResponse> SignUpload(const Sender& sender,
                                                    const v1::SignUploadRequest& request) override {
    const std::string& digest = request.digest();
    if (sender.is_trusted) {
      ASSIGN_OR_RETURN(const std::optional<BlobInfo> present, index_.Find(digest));
      if (present) return v1::SignUploadResponse();
    }
    if (!IsInParts(sender.is_trusted)) {
      Bucket::Fields headers = Sha256Headers(request.size_bytes(), digest);
      headers[absl::StrCat("x-amz-meta-", kMarkName)] = MarkOf(sender, digest);
      return Sign(digest, {}, std::move(headers));
    }
    const PartPlan plan(request.size_bytes(), kS3PartBytes);
    Bucket::Fields headers = Md5Headers(plan.SizeOf(request.part()), request.md5());
    if (plan.count() == 1) return Sign(digest, {}, std::move(headers));
    ASSIGN_OR_RETURN(const Part part, PartOf(sender, request));
    if (!part.etag.empty()) {
      v1::SignUploadResponse response;
      response.set_etag(part.etag);
      return response;
    }
    return Sign(digest,
                {{"partNumber", absl::StrCat(request.part() + 1)}, {"uploadId", part.upload.id}},
                std::move(headers));
  }

  absl::StatusOr<std::vector<std::optional<int64_t>>> Finish(
      const Sender& sender, const v1::FinishUploadsRequest& request) override {
    std::vector<std::optional<int64_t>> sizes;
    TaskWindow<absl::StatusOr<std::optional<int64_t>>> window(kMostFinishedAtOnce, 0);
    for (auto blob = request.blobs().begin(); blob != request.blobs().end() || !window.empty();) {
      if (blob != request.blobs().end() && window.HasRoomFor(0)) {
        window.Start(0, [this, &sender, next = &*blob++] { return FinishOne(sender, *next); });
      } else {
        ASSIGN_OR_RETURN(sizes.emplace_back(), window.Take());
      }
    }
    return sizes;
  }

 private:
  // One sender's multipart upload of one blob.
  struct Session {
    absl::Mutex mutex;
    std::optional<Bucket::Upload> upload ABSL_GUARDED_BY(mutex);
    int64_t size ABSL_GUARDED_BY(mutex) = 0;
    // By part: the MD5 that was signed. Empty once two have been, as either may have arrived.
    std::map<int, std::string> md5s ABSL_GUARDED_BY(mutex);
    absl::Time last_use;  // Under the lock of all sessions.
  };
  struct Part {
    Bucket::Upload upload;
    std::string etag;  // If it is there already.
  };

  bool IsInParts(bool is_trusted) const { return is_trusted && checks_.checks_md5; }

  std::string MarkOf(const Sender& sender, const std::string& digest) const {
    return DigestOf(absl::StrCat(secret_, digest, sender.id)).substr(0, 32);
  }

  absl::StatusOr<v1::SignUploadResponse> Sign(const std::string& digest,
                                              const Bucket::Fields& query,
                                              Bucket::Fields headers) const {
    headers.insert(checks_.guards.begin(), checks_.guards.end());
    v1::SignUploadResponse response;
    v1::SignedRequest& request = *response.mutable_request();
    ASSIGN_OR_RETURN(*request.mutable_url(),
                     bucket_.SignPut(BlobKeyOf(digest), query, headers, kSignatureLifetime));
    request.mutable_headers()->insert(headers.begin(), headers.end());
    return response;
  }

  absl::StatusOr<Part> PartOf(const Sender& sender, const v1::SignUploadRequest& request) {
    const std::shared_ptr<Session> session = SessionOf(sender, request.digest());
    absl::ReleasableMutexLock lock(session->mutex);
    if (!session->upload || session->size != request.size_bytes() ||
        !uploads_.Use(*session->upload)) {
      ASSIGN_OR_RETURN(session->upload, uploads_.Begin(request.digest()));
      session->size = request.size_bytes();
      session->md5s.clear();
    }
    Part part = {*session->upload};
    const auto [md5, is_new] = session->md5s.try_emplace(request.part(), request.md5());
    if (md5->second != request.md5()) md5->second.clear();
    if (is_new || md5->second.empty()) return part;
    lock.Release();
    part.etag = bucket_.FindPart(part.upload, request.part()).value_or("");
    return part;
  }

  std::shared_ptr<Session> SessionOf(const Sender& sender, const std::string& digest) {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = absl::Now();
    std::shared_ptr<Session> session = sessions_[{sender.id, digest}];
    if (session == nullptr) {
      sessions_[{sender.id, digest}] = session = std::make_shared<Session>();
      session->last_use = now;
      // The sweep has long aborted their uploads.
      std::erase_if(sessions_, [&](const auto& item) {
        return item.second->last_use < now - absl::Hours(24);
      });
    }
    session->last_use = now;
    return session;
  }

  // Ends the sender's multipart upload of the blob, if there is one.
  absl::Status JoinParts(const Sender& sender, const v1::FinishUploadsRequest::Blob& blob,
                         bool is_present) {
    const std::shared_ptr<Session> session = SessionOf(sender, blob.digest());
    const absl::MutexLock lock(session->mutex);
    if (session->upload) {
      const std::vector<std::string> etags(blob.etags().begin(), blob.etags().end());
      const bool is_whole = std::ssize(etags) == PartPlan(session->size, kS3PartBytes).count();
      const absl::Status joined = is_whole && !is_present
                                      ? uploads_.Complete(*session->upload, etags)
                                      : absl::NotFoundError("");
      if (absl::IsUnavailable(joined)) return joined;
      if (!joined.ok()) uploads_.Abort(*session->upload);
      session->upload.reset();
    }
    const absl::MutexLock all_lock(mutex_);
    sessions_.erase({sender.id, blob.digest()});
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<int64_t>> FinishOne(const Sender& sender,
                                                   const v1::FinishUploadsRequest::Blob& blob) {
    const std::string& digest = blob.digest();
    if (sender.is_trusted) {
      ASSIGN_OR_RETURN(const std::optional<BlobInfo> present, index_.Find(digest));
      if (blob.etags_size() > 1) RETURN_IF_ERROR(JoinParts(sender, blob, present.has_value()));
      if (present) return present->size;
    }
    absl::StatusOr<Bucket::Object> object = bucket_.Head(BlobKeyOf(digest));
    if (absl::IsNotFound(object.status())) return std::nullopt;
    RETURN_IF_ERROR(object.status());
    if (!sender.is_trusted && object->metadata[kMarkName] != MarkOf(sender, digest)) {
      return std::nullopt;
    }
    index_.Add(digest, object->size);
    return object->size;
  }

  Bucket& bucket_;
  const StoreChecks checks_;
  BlobIndex& index_;
  OpenUploads& uploads_;
  const std::string secret_ = RandomHex(32);
  absl::Mutex mutex_;
  // By sender and digest.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Session>> sessions_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<SignedTransfers> MakeS3Transfers(Bucket& bucket, StoreChecks checks,
                                                 BlobIndex& index, OpenUploads& uploads) {
  return std::make_unique<S3Transfers>(bucket, std::move(checks), index, uploads);
}

}  // namespace muster

#include "coordinator/blobs/s3/s3_writer.h"

#include "common/files/blob_folder.h"
#include "common/files/direct/limits.h"
#include "common/os/task_window.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr size_t kMostPuts = 32;
constexpr int64_t kMostUnsentBytes = 4 * kS3PartBytes;

// Nobody says how long a stream is, so its parts grow. All of them hold 1.9 TiB.
int64_t BytesOfPart(int64_t part) { return kS3PartBytes * (1 + part / 200); }

// An upload that has been aborted can be begun again.
absl::Status AsTransient(const absl::Status& status) {
  return status.ok() ? status : absl::UnavailableError(status.message());
}

class S3Writer final : public BlobPlace::Writer {
 public:
  S3Writer(Bucket& bucket, BlobIndex& index, OpenUploads& uploads)
      : bucket_(bucket), index_(index), uploads_(uploads) {}

  ~S3Writer() override {
    if (large_ && AwaitParts().ok())
      uploads_.Suspend(digest_, *std::exchange(large_, std::nullopt));
    DropBlob();
  }

  absl::StatusOr<bool> Begin(const std::string& digest, int64_t offset) override {
    digest_ = digest;
    if (offset > 0 && offset != uploads_.SuspendedBytes(digest)) return false;
    large_ = uploads_.Resume(digest);
    if (large_ && large_->bytes != offset) DropBlob();
    part_count_ = large_ ? std::ssize(large_->etags) : 0;
    return offset == 0 || large_.has_value();
  }

  absl::Status Append(std::string_view data) override {
    while (std::ssize(buffer_) + std::ssize(data) > BytesOfPart(part_count_)) {
      const size_t fitting = BytesOfPart(part_count_) - buffer_.size();
      buffer_ += data.substr(0, fitting);
      data.remove_prefix(fitting);
      RETURN_IF_ERROR(SendPart());
    }
    buffer_ += data;
    return absl::OkStatus();
  }

  absl::Status End() override {
    absl::Status status = large_ ? EndLarge() : EndSmall();
    DropBlob();
    return status;
  }

  void Discard() override { DropBlob(); }

  absl::Status Flush() override {
    while (!small_.empty()) failure_.Update(small_.Take());
    return failure_;
  }

 private:
  absl::Status EndSmall() {
    if (DigestOf(buffer_) != digest_) return DigestMismatch(digest_);
    const int64_t size = std::ssize(buffer_);
    while (!small_.HasRoomFor(size)) failure_.Update(small_.Take());
    RETURN_IF_ERROR(failure_);
    small_.Start(size, [this, digest = digest_, data = std::exchange(buffer_, {})] {
      absl::Status status = bucket_.Put(BlobKeyOf(digest), data);
      if (status.ok()) index_.Add(digest, std::ssize(data));
      return status;
    });
    return absl::OkStatus();
  }

  absl::Status EndLarge() {
    if (!buffer_.empty()) RETURN_IF_ERROR(SendPart());
    RETURN_IF_ERROR(AwaitParts());
    if (large_->hasher.Finish() != digest_) return DigestMismatch(digest_);
    RETURN_IF_ERROR(AsTransient(uploads_.Complete(large_->upload, large_->etags)));
    index_.Add(digest_, large_->bytes);
    large_.reset();
    return absl::OkStatus();
  }

  absl::Status SendPart() {
    if (part_count_ == kMaxParts) return InvalidRequest("a file may have 1.9 TiB at most");
    if (!large_) {
      ASSIGN_OR_RETURN(Bucket::Upload upload, uploads_.Begin(digest_));
      large_ = PartlyWritten{std::move(upload)};
    }
    uploads_.Use(large_->upload);
    const int64_t size = std::ssize(buffer_);
    while (!parts_.HasRoomFor(size)) RETURN_IF_ERROR(TakePart());
    large_->hasher.Update(buffer_);
    large_->bytes += size;
    parts_.Start(
        size, [this, upload = large_->upload, part = static_cast<int>(part_count_++),
               data = std::exchange(buffer_, {})] { return bucket_.PutPart(upload, part, data); });
    return absl::OkStatus();
  }

  // Drops the blob if that part has failed.
  absl::Status TakePart() {
    const absl::StatusOr<std::string> etag = parts_.Take();
    if (etag.ok()) {
      large_->etags.push_back(*etag);
    } else {
      DropBlob();
    }
    return AsTransient(etag.status());
  }

  absl::Status AwaitParts() {
    while (!parts_.empty()) RETURN_IF_ERROR(TakePart());
    return absl::OkStatus();
  }

  void DropBlob() {
    while (!parts_.empty()) parts_.Take().IgnoreError();
    if (large_) uploads_.Abort(large_->upload);
    large_.reset();
    buffer_.clear();
  }

  Bucket& bucket_;
  BlobIndex& index_;
  OpenUploads& uploads_;
  std::string digest_;
  std::string buffer_;
  std::optional<PartlyWritten> large_;  // Once the blob has outgrown one part.
  int64_t part_count_ = 0;              // With those that are on their way.
  absl::Status failure_;                // Of a small blob.
  TaskWindow<absl::StatusOr<std::string>> parts_{kMostPuts, kMostUnsentBytes};
  TaskWindow<absl::Status> small_{kMostPuts, kMostUnsentBytes};
};

}  // namespace

std::unique_ptr<BlobPlace::Writer> MakeS3Writer(Bucket& bucket, BlobIndex& index,
                                                OpenUploads& uploads) {
  return std::make_unique<S3Writer>(bucket, index, uploads);
}

}  // namespace muster

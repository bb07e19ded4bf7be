#include "common/files/direct/direct_transfer.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/files/digest.h"
#include "common/files/direct/limits.h"
#include "common/files/direct/signed_http.h"
#include "common/os/task_window.h"
#include "common/rpc/attempt_header.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr size_t kMostRequests = 16;
constexpr int64_t kMostBytesInFlight = 64 * kMiB;
constexpr int64_t kRangeBytes = 8 * kMiB;
constexpr int64_t kReadBytes = 256 * kKiB;
constexpr size_t kBlobsPerSigning = 200;
constexpr absl::Duration kSigningTimeout = absl::Minutes(1);
// S3 may take minutes to join the parts of a large object.
constexpr absl::Duration kFinishingTimeout = absl::Minutes(10);
constexpr std::chrono::milliseconds kLookInterval(100);
constexpr absl::Duration kDetourTime = absl::Minutes(1);

// Of the whole process, so that not each transfer waits for a store that is out of reach.
std::atomic<int64_t> detour_end_nanos = 0;

bool IsOnDetour() { return absl::GetCurrentTimeNanos() < detour_end_nanos; }

// Returns whether the failure is the store's as a whole.
bool NoteFailure(const DirectOptions& options, const absl::Status& failure) {
  if (failure.ok() || absl::IsFailedPrecondition(failure)) return false;
  const absl::Time now = absl::Now();
  if (absl::FromUnixNanos(detour_end_nanos.exchange(absl::ToUnixNanos(now + kDetourTime))) <= now) {
    options.warn(absl::StrCat("the object store at ", failure.message(),
                              "; files go through the coordinator, which is slower"));
  }
  return true;
}

SignedHttp::Request RequestOf(const v1::SignedRequest& signed_request) {
  return {signed_request.url(), {signed_request.headers().begin(), signed_request.headers().end()}};
}

class DirectUpload {
 public:
  DirectUpload(const DirectOptions& options, const ByteCounter& count)
      : options_(options), count_(count) {}
  ~DirectUpload() { http_.Cancel(); }

  absl::Status Run(const std::vector<const OutgoingBlob*>& blobs) {
    for (const OutgoingBlob* blob : blobs) {
      if (has_given_up_) break;
      RETURN_IF_ERROR(Send(*blob));
      if (written_.blobs_size() >= static_cast<int>(kBlobsPerSigning)) RETURN_IF_ERROR(Finish());
    }
    while (!window_.empty() && !has_given_up_) RETURN_IF_ERROR(TakeOldest());
    return Finish();
  }

 private:
  struct Progress {
    v1::FinishUploadsRequest::Blob blob;
    int64_t part_count = 0;
    bool is_checked = false;  // Against its digest, or else the store does that.
  };
  struct Sent {
    std::shared_ptr<Progress> progress;
    absl::StatusOr<std::string> etag;
    absl::Status refusal;  // The coordinator's.
  };

  absl::Status Send(const OutgoingBlob& blob) {
    Fd file;
    if (blob.file != nullptr) {
      ASSIGN_OR_RETURN(file, OpenFile(blob.file->location, O_RDONLY));
    }
    const PartPlan plan(blob.size, options_.access.part_bytes());
    const auto progress = std::make_shared<Progress>();
    progress->blob.set_digest(blob.digest);
    progress->part_count = plan.count();
    if (options_.access.part_bytes() == 0) return SendWhole(blob, std::move(file), progress);
    Hasher hasher;
    for (int part = 0; part < plan.count(); ++part) {
      const int64_t size = plan.SizeOf(part);
      RETURN_IF_ERROR(MakeRoomFor(size));
      if (has_given_up_) break;
      ASSIGN_OR_RETURN(std::string data, Read(blob, file, plan.OffsetOf(part), size));
      // The very bytes that are sent are hashed, whatever happens to the file.
      hasher.Update(data);
      progress->is_checked = part + 1 == plan.count();
      if (std::ssize(data) != size || (progress->is_checked && hasher.Finish() != blob.digest)) {
        return blob.file != nullptr ? ChangedMeanwhile(*blob.file)
                                    : absl::InternalError("a blob has the wrong digest");
      }
      window_.Start(size, [this, &blob, part, progress, data = std::move(data)] {
        return Put(blob, part, Md5Of(data), std::ssize(data), progress, [&](int64_t offset) {
          return std::string_view(data).substr(offset, kReadBytes);
        });
      });
    }
    return absl::OkStatus();
  }

  absl::Status SendWhole(const OutgoingBlob& blob, Fd file,
                         const std::shared_ptr<Progress>& progress) {
    RETURN_IF_ERROR(MakeRoomFor(kReadBytes));
    progress->is_checked = true;
    window_.Start(kReadBytes, [this, &blob, progress, file = std::move(file)] {
      std::string piece;
      return Put(blob, 0, "", blob.size, progress, [&](int64_t offset) -> std::string_view {
        return piece =
                   Read(blob, file, offset, std::min(kReadBytes, blob.size - offset)).value_or("");
      });
    });
    return absl::OkStatus();
  }

  static absl::StatusOr<std::string> Read(const OutgoingBlob& blob, const Fd& file, int64_t offset,
                                          int64_t size) {
    if (blob.file == nullptr) return std::string(blob.memory.substr(offset, size));
    return ReadAt(file, offset, size, blob.file->location);
  }

  // On a thread of its own.
  Sent Put(const OutgoingBlob& blob, int part, std::string md5, int64_t size,
           const std::shared_ptr<Progress>& progress, const SignedHttp::Body& body) {
    v1::SignUploadRequest request;
    request.set_digest(blob.digest);
    request.set_size_bytes(blob.size);
    request.set_part(part);
    request.set_md5(std::move(md5));
    v1::SignUploadResponse response;
    grpc::ClientContext context;
    Prepare(context, kSigningTimeout);
    absl::Status refusal = FromGrpc(options_.stub.SignUpload(&context, request, &response));
    if (!refusal.ok()) return {progress, "", std::move(refusal)};
    if (!response.has_request()) {
      uncounted_bytes_ += size;
      return {progress, response.etag()};
    }
    int64_t reached = 0;  // A second try adds nothing.
    return {progress, http_.Put(RequestOf(response.request()), size, [&](int64_t offset) {
              const std::string_view piece = body(offset);
              const int64_t end = std::max(reached, offset + std::ssize(piece));
              uncounted_bytes_ += end - std::exchange(reached, end);
              return piece;
            })};
  }

  absl::Status MakeRoomFor(int64_t bytes) {
    while (!window_.HasRoomFor(bytes) && !has_given_up_) RETURN_IF_ERROR(TakeOldest());
    return absl::OkStatus();
  }

  absl::Status TakeOldest() {
    for (bool has_ended = false; !has_ended;) {
      has_ended = window_.EndsWithin(kLookInterval);
      RETURN_IF_ERROR(count_(uncounted_bytes_.exchange(0)));
    }
    const Sent sent = window_.Take();
    // Such as after a change of leaders, or of what this caller may write.
    has_given_up_ |= absl::IsInvalidArgument(sent.refusal);
    if (has_given_up_) return absl::OkStatus();
    RETURN_IF_ERROR(sent.refusal);
    if (!sent.etag.ok()) {
      has_given_up_ = NoteFailure(options_, sent.etag.status());
      return absl::OkStatus();
    }
    Progress& progress = *sent.progress;
    progress.blob.add_etags(*sent.etag);
    if (progress.is_checked && progress.blob.etags_size() == progress.part_count) {
      *written_.add_blobs() = std::move(progress.blob);
      // A call stays small, and a large blob is not left waiting.
      if (progress.part_count > 1) return Finish();
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (written_.blobs().empty()) return absl::OkStatus();
    v1::FinishUploadsResponse response;
    grpc::ClientContext context;
    Prepare(context, kFinishingTimeout);
    return FromGrpc(options_.stub.FinishUploads(&context, std::exchange(written_, {}), &response));
  }

  void Prepare(grpc::ClientContext& context, absl::Duration timeout) const {
    SetTimeout(context, timeout);
    if (!options_.attempt_id.empty()) context.AddMetadata(kAttemptHeader, options_.attempt_id);
  }

  const DirectOptions& options_;
  const ByteCounter& count_;
  SignedHttp http_;
  std::atomic<int64_t> uncounted_bytes_ = 0;
  v1::FinishUploadsRequest written_;
  bool has_given_up_ = false;
  TaskWindow<Sent> window_{kMostRequests, kMostBytesInFlight};  // Last, as its tasks use the rest.
};

// Ranges are fetched side by side, and handed on in order, so that they are hashed as they come.
class DirectDownload {
 public:
  DirectDownload(const DirectOptions& options, Unpacker& unpacker, const ByteCounter& count)
      : options_(options), unpacker_(unpacker), count_(count) {}
  ~DirectDownload() { http_.Cancel(); }

  absl::Status Run(std::span<const Unpacker::Wanted> blobs) {
    // First, since this also ends the blob that is arriving.
    std::vector<int64_t> starts;
    for (const Unpacker::Wanted& blob : blobs)
      starts.push_back(unpacker_.ResumeOffset(blob.digest));
    for (size_t i = 0; i < blobs.size(); ++i) {
      const Unpacker::Wanted& blob = blobs[i];
      for (int64_t offset = starts[i]; blob.digest != failed_;) {
        const int64_t length = std::min(kRangeBytes, blob.size - offset);
        while (!window_.HasRoomFor(length) && !has_given_up_) RETURN_IF_ERROR(TakeOldest());
        if (!has_given_up_) RETURN_IF_ERROR(Sign(blobs, i));
        if (has_given_up_) return absl::OkStatus();
        Start(blob, RequestOf(signed_.requests(static_cast<int>(i - first_signed_))), offset,
              length);
        offset += length;
        if (offset == blob.size) break;
      }
    }
    while (!window_.empty() && !has_given_up_) RETURN_IF_ERROR(TakeOldest());
    return absl::OkStatus();
  }

 private:
  struct Fetched {
    v1::BlobChunk chunk;
    absl::Status status;
  };

  // Has a fresh request ready for blob `next`.
  absl::Status Sign(std::span<const Unpacker::Wanted> blobs, size_t next) {
    if (next < first_signed_ + signed_.requests_size() &&
        absl::Now() < signed_at_ + kSignatureLifetime / 3) {
      return absl::OkStatus();
    }
    v1::SignDownloadsRequest request;
    for (size_t i = next; i < std::min(blobs.size(), next + kBlobsPerSigning); ++i) {
      request.add_digests(blobs[i].digest);
    }
    first_signed_ = next;
    signed_at_ = absl::Now();
    signed_.Clear();
    grpc::ClientContext context;
    SetTimeout(context, kSigningTimeout);
    absl::Status status = FromGrpc(options_.stub.SignDownloads(&context, request, &signed_));
    if (IsTransient(status)) return status;
    has_given_up_ = !status.ok() || signed_.requests_size() != request.digests_size();
    return absl::OkStatus();
  }

  void Start(const Unpacker::Wanted& blob, SignedHttp::Request request, int64_t offset,
             int64_t length) {
    window_.Start(length, [this, &blob, request = std::move(request), offset, length] {
      Fetched fetched;
      fetched.chunk.set_digest(blob.digest);
      fetched.chunk.set_last(offset + length == blob.size);
      if (length == 0) return fetched;
      absl::StatusOr<std::string> data = http_.Get(request, offset, length);
      fetched.status = data.status();
      if (data.ok()) fetched.chunk.set_data(*std::move(data));
      return fetched;
    });
  }

  absl::Status TakeOldest() {
    while (!window_.EndsWithin(kLookInterval)) RETURN_IF_ERROR(count_(0));
    const auto [chunk, status] = window_.Take();
    if (chunk.digest() == failed_) return absl::OkStatus();
    if (status.ok()) {
      absl::Status accepted = unpacker_.Accept(chunk, count_);
      // The coordinator then looks at its copy.
      if (!absl::IsDataLoss(accepted)) return accepted;
    }
    has_given_up_ = NoteFailure(options_, status);
    failed_ = chunk.digest();
    unpacker_.ResumeOffset(failed_);
    return absl::OkStatus();
  }

  const DirectOptions& options_;
  Unpacker& unpacker_;
  const ByteCounter& count_;
  SignedHttp http_;
  v1::SignDownloadsResponse signed_;
  size_t first_signed_ = 0;
  absl::Time signed_at_;
  std::string failed_;  // The digest of a blob whose other ranges are of no use.
  bool has_given_up_ = false;
  TaskWindow<Fetched> window_{kMostRequests, kMostBytesInFlight};
};

}  // namespace

absl::Status ChangedMeanwhile(const LocalFile& file) {
  return absl::AbortedError(
      absl::StrCat(Quoted(file.entry.path()), " changed while it was being uploaded"));
}

absl::StatusOr<bool> UploadDirectly(const DirectOptions& options,
                                    std::span<const OutgoingBlob> blobs, const ByteCounter& count) {
  std::vector<const OutgoingBlob*> fitting;
  for (const OutgoingBlob& blob : blobs) {
    if (blob.size >= options.access.min_bytes() && blob.size <= options.access.max_upload_bytes()) {
      fitting.push_back(&blob);
    }
  }
  if (fitting.empty() || IsOnDetour()) return false;
  RETURN_IF_ERROR(DirectUpload(options, count).Run(fitting));
  return true;
}

absl::Status DownloadDirectly(const DirectOptions& options, Unpacker& unpacker,
                              const ByteCounter& count) {
  if (IsOnDetour()) return absl::OkStatus();
  std::vector<Unpacker::Wanted> blobs = unpacker.Missing();
  std::erase_if(blobs, [&](const auto& blob) { return blob.size < options.access.min_bytes(); });
  return blobs.empty() ? absl::OkStatus() : DirectDownload(options, unpacker, count).Run(blobs);
}

}  // namespace muster

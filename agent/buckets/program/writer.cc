#include "agent/buckets/program/writer.h"

#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include "common/status/macros.h"

namespace muster::buckets {
namespace {

constexpr std::string_view kPutPermission = "s3:PutObject";
constexpr int64_t kMostParts = 10'000;  // S3's limit.
constexpr const char* kContentType = "application/octet-stream";

// Makes `content` the request's body, with the one checksum that every store checks.
template <typename Request, typename Send>
absl::Status SendContent(Connection& connection, Request& request, std::string& content,
                         Send send) {
  using Aws::Utils::HashingUtils;
  request.SetContentLength(std::ssize(content));
  request.SetContentMD5(HashingUtils::Base64Encode(HashingUtils::CalculateMD5(content)));
  const Connection::Purpose purpose = {request.GetBucket(), kPutPermission, request.GetKey()};
  return connection.Try(purpose, [&](Connection::Client client) {
    Aws::Utils::Stream::PreallocatedStreamBuf buffer(
        reinterpret_cast<unsigned char*>(content.data()), content.size());
    request.SetBody(std::make_shared<Aws::IOStream>(&buffer));
    return send(client);
  });
}

// Takes `size` bytes from `arrived`, to which it first adds what the agent sends.
absl::StatusOr<std::shared_ptr<std::string>> TakeBytes(int64_t size, std::string& arrived) {
  arrived.reserve(size);
  for (BucketRequest more; std::ssize(arrived) < size;) {
    if (!Channel::Receive(more, arrived)) return absl::CancelledError();
  }
  auto taken = std::make_shared<std::string>(std::move(arrived));
  arrived = taken->substr(size);
  taken->resize(size);
  return taken;
}

}  // namespace

// An upload that is begun takes the same permission as one that is finished.
absl::Status Writer::Probe(const BucketRequest& request) {
  Upload upload = {request.bucket(), request.objects(0)};
  RETURN_IF_ERROR(Begin(upload));
  Abort(upload);
  return absl::OkStatus();
}

absl::Status Writer::Put(const BucketRequest& request) {
  Workers& workers = connection_.workers();
  const BucketObject& object = request.objects(0);
  const int64_t total = object.size_bytes();
  std::string arrived;
  if (total <= kPartBytes) {
    ASSIGN_OR_RETURN(const std::shared_ptr<std::string> content, TakeBytes(total, arrived));
    return workers.Add(total, [this, bucket = request.bucket(), key = object.key(), content] {
      return PutWhole(bucket, key, *content);
    });
  }
  Upload& upload = uploads_.emplace_back(Upload{request.bucket(), object});
  RETURN_IF_ERROR(Begin(upload));
  const int64_t part_bytes = std::max(kPartBytes, (total / kMostParts / kMiB + 1) * kMiB);
  upload.etags.resize((total + part_bytes - 1) / part_bytes);
  for (int part = 0; part < std::ssize(upload.etags); ++part) {
    const int64_t size = std::min(part_bytes, total - part * part_bytes);
    ASSIGN_OR_RETURN(const std::shared_ptr<std::string> content, TakeBytes(size, arrived));
    RETURN_IF_ERROR(workers.Add(
        size, [this, &upload, part, content] { return PutPart(upload, part, *content); }));
  }
  return workers.Add(0, [this, &upload] { return Complete(upload); });
}

absl::Status Writer::Flush() {
  absl::Status status = connection_.workers().Finish();
  for (const Upload& upload : uploads_) {
    if (!upload.is_complete && !upload.id.empty()) Abort(upload);
  }
  uploads_.clear();
  return status;
}

absl::Status Writer::PutWhole(const std::string& bucket, const std::string& key,
                              std::string& content) {
  Aws::S3::Model::PutObjectRequest request;
  request.SetBucket(bucket);
  request.SetKey(key);
  request.SetContentType(kContentType);
  RETURN_IF_ERROR(SendContent(connection_, request, content, [&](Connection::Client client) {
    return FailureOf(client.PutObject(request));
  }));
  Count(std::ssize(content));
  return absl::OkStatus();
}

absl::Status Writer::Begin(Upload& upload) {
  Aws::S3::Model::CreateMultipartUploadRequest request;
  request.SetBucket(upload.bucket);
  request.SetKey(upload.object.key());
  request.SetContentType(kContentType);
  RETURN_IF_ERROR(connection_.Try({upload.bucket, kPutPermission}, [&](Connection::Client client) {
    const auto outcome = client.CreateMultipartUpload(request);
    if (outcome.IsSuccess()) upload.id = outcome.GetResult().GetUploadId();
    return FailureOf(outcome);
  }));
  if (!upload.id.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the store began no upload; check that AWS_ENDPOINT_URL names an S3 server");
}

absl::Status Writer::PutPart(Upload& upload, int part, std::string& content) {
  Aws::S3::Model::UploadPartRequest request;
  request.SetBucket(upload.bucket);
  request.SetKey(upload.object.key());
  request.SetUploadId(upload.id);
  request.SetPartNumber(part + 1);
  RETURN_IF_ERROR(SendContent(connection_, request, content, [&](Connection::Client client) {
    const auto outcome = client.UploadPart(request);
    if (outcome.IsSuccess()) upload.etags[part] = outcome.GetResult().GetETag();
    return FailureOf(outcome);
  }));
  Count(std::ssize(content));
  connection_.workers().EndTurn(upload.ended_parts);
  return absl::OkStatus();
}

absl::Status Writer::Complete(Upload& upload) {
  if (!connection_.workers().AwaitTurn(upload.ended_parts, std::ssize(upload.etags))) {
    return absl::CancelledError();
  }
  Aws::S3::Model::CompletedMultipartUpload parts;
  for (int part = 0; part < std::ssize(upload.etags); ++part) {
    parts.AddParts(
        Aws::S3::Model::CompletedPart().WithPartNumber(part + 1).WithETag(upload.etags[part]));
  }
  Aws::S3::Model::CompleteMultipartUploadRequest request;
  request.SetBucket(upload.bucket);
  request.SetKey(upload.object.key());
  request.SetUploadId(upload.id);
  request.SetMultipartUpload(parts);
  int tries = 0;
  const Connection::Purpose purpose = {upload.bucket, kPutPermission, upload.object.key()};
  absl::Status status = connection_.Try(purpose, [&](Connection::Client client) {
    ++tries;
    return FailureOf(client.CompleteMultipartUpload(request));
  });
  // An earlier try may have succeeded, and only its answer been lost.
  if (absl::IsNotFound(status) && tries > 1) {
    const auto found = connection_.ClientFor(upload.bucket)
                           .HeadObject(Aws::S3::Model::HeadObjectRequest()
                                           .WithBucket(upload.bucket)
                                           .WithKey(upload.object.key()));
    if (found.IsSuccess() && found.GetResult().GetContentLength() == upload.object.size_bytes()) {
      status = absl::OkStatus();
    }
  }
  upload.is_complete = status.ok();
  return status;
}

void Writer::Abort(const Upload& upload) {
  Aws::S3::Model::AbortMultipartUploadRequest request;
  request.SetBucket(upload.bucket);
  request.SetKey(upload.object.key());
  request.SetUploadId(upload.id);
  connection_.ClientFor(upload.bucket).AbortMultipartUpload(request);
}

void Writer::Count(int64_t bytes) {
  BucketReply reply;
  reply.set_put_bytes(bytes);
  connection_.channel().Send(reply);
}

}  // namespace muster::buckets

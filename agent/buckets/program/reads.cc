#include "agent/buckets/program/reads.h"

#include <aws/core/utils/StringUtils.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>

#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::buckets {
namespace {

namespace model = Aws::S3::Model;

constexpr int64_t kMostErrorBytes = 64 * kKiB;

// Some stores quote an ETag in a header, and not in a listing.
std::string_view Unquoted(std::string_view etag) {
  return absl::StripSuffix(absl::StripPrefix(etag, "\""), "\"");
}

absl::Status Changed(const BucketObject& object) {
  return absl::AbortedError(absl::StrCat(
      Quoted(object.key()), " changed while it was read; wait until nothing writes there"));
}

// Only from the version that was listed.
absl::StatusOr<std::string> ReadRange(Connection& connection, const std::string& bucket,
                                      const BucketObject& object, int64_t offset, int64_t size) {
  model::GetObjectRequest request;
  request.SetBucket(bucket);
  request.SetKey(object.key());
  if (!object.etag().empty()) request.SetIfMatch(absl::StrCat("\"", Unquoted(object.etag()), "\""));
  const bool is_whole = size == object.size_bytes();
  if (!is_whole) request.SetRange(absl::StrCat("bytes=", offset, "-", offset + size - 1));
  // With room from the start, and moved out at the end, the content is never copied.
  int64_t received = 0;
  request.SetResponseStreamFactory([&] {
    received = 0;
    std::string room;
    room.reserve(size);
    return Aws::New<std::stringstream>("part", std::move(room));
  });
  request.SetDataReceivedEventHandler(
      [&](const auto* /*request*/, auto* /*response*/, int64_t bytes) { received += bytes; });
  const auto is_too_long = [&] { return received > size + kMostErrorBytes; };
  request.SetContinueRequestHandler([&](const auto* /*request*/) { return !is_too_long(); });

  model::GetObjectOutcome outcome;
  const absl::Status status =
      connection.Try({bucket, "s3:GetObject", object.key()}, [&](Connection::Client client) {
        outcome = client.GetObject(request);
        return is_too_long() ? std::nullopt : FailureOf(outcome);
      });
  if (absl::IsNotFound(status) || is_too_long()) return Changed(object);
  RETURN_IF_ERROR(status);
  const model::GetObjectResult& result = outcome.GetResult();
  std::string content = std::move(dynamic_cast<std::stringstream&>(result.GetBody())).str();
  // Not every store heeds If-Match.
  const bool is_same = object.etag().empty() || result.GetETag().empty() ||
                       Unquoted(result.GetETag()) == Unquoted(object.etag());
  const std::string range =
      absl::StrCat("bytes ", offset, "-", offset + size - 1, "/", object.size_bytes());
  if (!is_same || std::ssize(content) != size || (!is_whole && result.GetContentRange() != range)) {
    return Changed(object);
  }
  return content;
}

absl::Status ForEachObject(Connection& connection, const BucketRequest& request,
                           const std::function<absl::Status(const BucketObject&)>& task) {
  for (const BucketObject& object : request.objects()) {
    if (!connection.workers().Add(0, [&] { return task(object); }).ok()) break;
  }
  return connection.workers().Finish();
}

}  // namespace

absl::Status List(Connection& connection, const BucketRequest& request) {
  model::ListObjectsV2Request page;
  page.SetBucket(request.bucket());
  page.SetPrefix(request.objects(0).key());
  page.SetEncodingType(model::EncodingType::url);  // XML cannot hold every key.
  for (;;) {
    model::ListObjectsV2Outcome outcome;
    RETURN_IF_ERROR(
        connection.Try({request.bucket(), "s3:ListBucket"}, [&](Connection::Client client) {
          return FailureOf(outcome = client.ListObjectsV2(page));
        }));
    const model::ListObjectsV2Result& result = outcome.GetResult();
    const bool is_encoded = result.GetEncodingType() == model::EncodingType::url;
    BucketReply reply;
    for (const model::Object& listed : result.GetContents()) {
      BucketObject& object = *reply.add_objects();
      object.set_key(is_encoded ? Aws::Utils::StringUtils::URLDecode(listed.GetKey().c_str())
                                : listed.GetKey());
      object.set_size_bytes(listed.GetSize());
      object.set_etag(Unquoted(listed.GetETag()));
    }
    connection.channel().Send(reply);
    // A page that is no listing must not pass for the last one.
    const std::string& next = result.GetNextContinuationToken();
    const bool is_listing = !result.GetName().empty();
    if (is_listing && !result.GetIsTruncated()) return absl::OkStatus();
    if (!is_listing || next.empty() || next == page.GetContinuationToken()) {
      return absl::FailedPreconditionError(
          "the store's listing breaks off; check that AWS_ENDPOINT_URL names an S3 server");
    }
    page.SetContinuationToken(next);
  }
}

absl::Status Head(Connection& connection, const BucketRequest& request) {
  return ForEachObject(connection, request, [&](const BucketObject& object) -> absl::Status {
    model::HeadObjectRequest head;
    head.SetBucket(request.bucket());
    head.SetKey(object.key());
    model::HeadObjectOutcome outcome;
    RETURN_IF_ERROR(connection.Try(
        {request.bucket(), "s3:GetObject", object.key()},
        [&](Connection::Client client) { return FailureOf(outcome = client.HeadObject(head)); }));
    BucketReply reply;
    BucketObject& found = *reply.add_objects() = object;
    found.set_size_bytes(outcome.GetResult().GetContentLength());
    found.set_etag(Unquoted(outcome.GetResult().GetETag()));
    connection.channel().Send(reply);
    return absl::OkStatus();
  });
}

absl::Status Peek(Connection& connection, const BucketRequest& request) {
  return ForEachObject(connection, request, [&](const BucketObject& object) {
    return ReadRange(connection, request.bucket(), object, 0, 1).status();
  });
}

absl::Status Get(Connection& connection, const BucketRequest& request) {
  Workers& workers = connection.workers();
  std::vector<int64_t> next_parts(request.objects_size());
  const auto get_part = [&](int index, int64_t part, int64_t size) -> absl::Status {
    ASSIGN_OR_RETURN(
        const std::string content,
        ReadRange(connection, request.bucket(), request.objects(index), part * kPartBytes, size));
    if (!workers.AwaitTurn(next_parts[index], part)) return absl::CancelledError();
    BucketReply reply;
    reply.set_index(index);
    connection.channel().Send(reply, content);
    workers.EndTurn(next_parts[index]);
    return absl::OkStatus();
  };
  for (int index = 0; index < request.objects_size(); ++index) {
    const int64_t total = request.objects(index).size_bytes();
    for (int64_t part = 0; part * kPartBytes < total; ++part) {
      const int64_t size = std::min(kPartBytes, total - part * kPartBytes);
      if (!workers.Add(size, std::bind_front(get_part, index, part, size)).ok()) {
        return workers.Finish();
      }
    }
  }
  return workers.Finish();
}

}  // namespace muster::buckets

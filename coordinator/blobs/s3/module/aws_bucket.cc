// A Bucket on the AWS SDK. This is all of muster-s3-store.so.
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CopyObjectRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectsRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/ListPartsRequest.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <cstdlib>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/files/direct/limits.h"
#include "common/os/backoff.h"
#include "common/s3/client.h"
#include "common/status/macros.h"
#include "coordinator/blobs/s3/bucket.h"

namespace muster {
namespace {

namespace model = Aws::S3::Model;
using Aws::S3::S3Error;

constexpr int kMostTries = 7;
constexpr int kMostTriesUnanswered = 4;
constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
constexpr absl::Duration kPatience = absl::Seconds(20);
constexpr size_t kKeysPerDeletion = 1000;  // S3's own limit.
constexpr int kConnections = 64;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

s3::ClientOptions OptionsOfProcess() {
  const Aws::Config::Profile profile =
      Aws::Config::GetCachedConfigProfile(Aws::Auth::GetConfigProfileName());
  s3::ClientOptions options = s3::OptionsFrom([&](const char* name) {
    std::string value = Variable(name);
    if (value.empty() && name == std::string_view("AWS_DEFAULT_REGION")) return profile.GetRegion();
    if (value.empty() && name == std::string_view("AWS_ENDPOINT_URL")) {
      return profile.GetValue("endpoint_url");
    }
    return value;
  });
  options.credentials = std::make_shared<Aws::Auth::DefaultAWSCredentialsProviderChain>();
  options.connections = kConnections;
  return options;
}

// The SDK gives no status to an error that has followed a status of 200.
bool MayPass(const S3Error& error) {
  const bool has_no_status = static_cast<int>(error.GetResponseCode()) < 100;
  return s3::IsTransient(error) || (has_no_status && !s3::IsUnanswered(error));
}

// With the pauses that S3 asks for: they grow, and differ from one client to the next.
template <typename Call>
auto Retrying(const Call& call) {
  const absl::Time deadline = absl::Now() + kPatience;
  Backoff backoff(kFirstPause);
  for (int tries = 1, unanswered = 0;; ++tries) {
    auto outcome = call();
    if (outcome.IsSuccess() || !MayPass(outcome.GetError()) || tries == kMostTries ||
        (s3::IsUnanswered(outcome.GetError()) && ++unanswered == kMostTriesUnanswered) ||
        absl::Now() > deadline) {
      return outcome;
    }
    absl::SleepFor(backoff.Next());
  }
}

// Reads the bytes where they are. The store checks them against their MD5.
template <typename Request, typename Send>
auto SendWithBody(Request& request, std::string_view data, const Send& send) {
  using Aws::Utils::HashingUtils;
  return Retrying([&] {
    Aws::Utils::Stream::PreallocatedStreamBuf buffer(
        reinterpret_cast<unsigned char*>(const_cast<char*>(data.data())), data.size());
    const auto body = std::make_shared<Aws::IOStream>(&buffer);
    request.SetContentMD5(HashingUtils::Base64Encode(HashingUtils::CalculateMD5(*body)));
    request.SetContentLength(std::ssize(data));
    request.SetContentType("application/octet-stream");
    request.SetBody(body);
    return send(request);
  });
}

absl::Time TimeOf(const Aws::Utils::DateTime& time) { return absl::FromUnixMillis(time.Millis()); }

class AwsBucket final : public Bucket {
 public:
  AwsBucket(std::string bucket, std::string prefix)
      : bucket_(std::move(bucket)),
        prefix_(std::move(prefix)),
        url_(absl::StrCat("s3://", bucket_, "/", prefix_.substr(0, prefix_.size() - 1))),
        options_(OptionsOfProcess()),
        client_(s3::MakeClient(options_)) {}

  const std::string& url() const override { return url_; }

  absl::Status CheckAccess() override {
    if (options_.credentials->GetAWSCredentials().IsEmpty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "there are no credentials for ", url_,
          "; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this machine a role"));
    }
    auto request = In<model::ListObjectsV2Request>().WithPrefix(prefix_).WithMaxKeys(1);
    const auto outcome = Retrying([&] { return client_->ListObjectsV2(request); });
    if (outcome.IsSuccess() || s3::IsTransient(outcome.GetError())) {
      return StatusOf(outcome, "list");
    }
    return absl::FailedPreconditionError(
        absl::StrCat("cannot list ", url_, ": ", s3::CauseOf(outcome.GetError()),
                     "; check that the bucket exists, and check AWS_ENDPOINT_URL, AWS_REGION, "
                     "AWS_CA_BUNDLE and the credentials"));
  }

  absl::Status Put(const std::string& key, std::string_view data) override {
    auto request = At<model::PutObjectRequest>(key);
    return StatusOf(SendWithBody(request, data, [&](auto& r) { return client_->PutObject(r); }),
                    "write to");
  }

  absl::StatusOr<std::string> Get(const std::string& key, int64_t offset, int64_t length) override {
    auto request = At<model::GetObjectRequest>(key);
    request.SetRange(absl::StrCat("bytes=", offset, "-", offset + length - 1));
    auto outcome = Retrying([&] { return client_->GetObject(request); });
    if (!outcome.IsSuccess() && outcome.GetError().GetResponseCode() ==
                                    Aws::Http::HttpResponseCode::REQUESTED_RANGE_NOT_SATISFIABLE) {
      return "";
    }
    RETURN_IF_ERROR(StatusOf(outcome, "read from"));
    std::string data(std::clamp<int64_t>(outcome.GetResult().GetContentLength(), 0, length), '\0');
    if (outcome.GetResult().GetBody().read(data.data(), std::ssize(data))) return data;
    return absl::UnavailableError(
        absl::StrCat(kStoreFailed, "cannot read from ", url_, ": it was cut off"));
  }

  absl::StatusOr<Object> Head(const std::string& key) override {
    const auto request = At<model::HeadObjectRequest>(key);
    const auto outcome = Retrying([&] { return client_->HeadObject(request); });
    // This answer has no body that could name what is missing.
    if (!outcome.IsSuccess() &&
        outcome.GetError().GetResponseCode() == Aws::Http::HttpResponseCode::NOT_FOUND) {
      return absl::NotFoundError(key);
    }
    RETURN_IF_ERROR(StatusOf(outcome, "read from"));
    const model::HeadObjectResult& head = outcome.GetResult();
    return Object{key,
                  head.GetContentLength(),
                  TimeOf(head.GetLastModified()),
                  {head.GetMetadata().begin(), head.GetMetadata().end()}};
  }

  absl::Status Copy(const std::string& from, const std::string& to) override {
    auto request = At<model::CopyObjectRequest>(to);
    request.SetCopySource(absl::StrCat(bucket_, "/", prefix_, from));
    return StatusOf(Retrying([&] { return client_->CopyObject(request); }), "copy within");
  }

  absl::Status List(const std::string& prefix,
                    absl::FunctionRef<bool(const Object&)> visit) override {
    auto request = In<model::ListObjectsV2Request>().WithPrefix(prefix_ + prefix);
    for (;;) {
      const auto outcome = Retrying([&] { return client_->ListObjectsV2(request); });
      RETURN_IF_ERROR(StatusOf(outcome, "list"));
      const model::ListObjectsV2Result& page = outcome.GetResult();
      for (const model::Object& item : page.GetContents()) {
        if (!item.GetKey().starts_with(prefix_)) continue;
        if (!visit({item.GetKey().substr(prefix_.size()), item.GetSize(),
                    TimeOf(item.GetLastModified())})) {
          return absl::OkStatus();
        }
      }
      // A page may be short, or even empty, and yet not be the last.
      if (!page.GetIsTruncated()) return absl::OkStatus();
      const std::string& token = page.GetNextContinuationToken();
      if (token.empty() || token == request.GetContinuationToken()) return EndlessListing();
      request.SetContinuationToken(token);
    }
  }

  absl::Status Delete(std::span<const std::string> keys) override {
    while (!keys.empty()) {
      const std::span<const std::string> batch =
          keys.first(std::min(keys.size(), kKeysPerDeletion));
      keys = keys.subspan(batch.size());
      model::Delete objects;
      objects.SetQuiet(true);
      for (const std::string& key : batch) {
        objects.AddObjects(model::ObjectIdentifier().WithKey(prefix_ + key));
      }
      auto request = In<model::DeleteObjectsRequest>().WithDelete(std::move(objects));
      // Older stores take no other checksum here.
      using Aws::Utils::HashingUtils;
      request.SetAdditionalCustomHeaderValue(
          "content-md5",
          HashingUtils::Base64Encode(HashingUtils::CalculateMD5(request.SerializePayload())));
      const auto outcome = client_->DeleteObjects(request);
      RETURN_IF_ERROR(StatusOf(outcome, "delete from"));
      // The status is 200 even if no key went.
      for (const model::Error& error : outcome.GetResult().GetErrors()) {
        if (error.GetCode() == "NoSuchKey") continue;
        return absl::UnavailableError(absl::StrCat(kStoreFailed, "cannot delete from ", url_,
                                                   ": the store has kept some objects"));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Upload> BeginUpload(const std::string& key) override {
    auto request = At<model::CreateMultipartUploadRequest>(key);
    request.SetContentType("application/octet-stream");
    const auto outcome = Retrying([&] { return client_->CreateMultipartUpload(request); });
    RETURN_IF_ERROR(StatusOf(outcome, "write to"));
    return Upload{key, outcome.GetResult().GetUploadId()};
  }

  absl::StatusOr<std::string> PutPart(const Upload& upload, int part,
                                      std::string_view data) override {
    auto request = Of<model::UploadPartRequest>(upload).WithPartNumber(part + 1);
    const auto outcome =
        SendWithBody(request, data, [&](auto& r) { return client_->UploadPart(r); });
    RETURN_IF_ERROR(StatusOf(outcome, "write to"));
    return outcome.GetResult().GetETag();
  }

  absl::StatusOr<std::string> FindPart(const Upload& upload, int part) override {
    // More than one, since some stores begin with the marker's own part.
    auto request = Of<model::ListPartsRequest>(upload).WithPartNumberMarker(part).WithMaxParts(8);
    const auto outcome = Retrying([&] { return client_->ListParts(request); });
    RETURN_IF_ERROR(StatusOf(outcome, "list"));
    for (const model::Part& found : outcome.GetResult().GetParts()) {
      if (found.GetPartNumber() == part + 1) return found.GetETag();
    }
    return absl::NotFoundError("no such part");
  }

  absl::Status CompleteUpload(const Upload& upload, std::span<const std::string> etags) override {
    model::CompletedMultipartUpload parts;
    int number = 0;
    for (const std::string& etag : etags) {
      parts.AddParts(model::CompletedPart().WithPartNumber(++number).WithETag(etag));
    }
    auto request = Of<model::CompleteMultipartUploadRequest>(upload).WithMultipartUpload(parts);
    // The SDK finds the error that may follow a status of 200.
    return StatusOf(Retrying([&] { return client_->CompleteMultipartUpload(request); }),
                    "write to");
  }

  absl::Status AbortUpload(const Upload& upload) override {
    const auto request = Of<model::AbortMultipartUploadRequest>(upload);
    return StatusOf(Retrying([&] { return client_->AbortMultipartUpload(request); }),
                    "abort an upload in");
  }

  absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& prefix) override {
    auto request = In<model::ListMultipartUploadsRequest>().WithPrefix(prefix_ + prefix);
    for (std::vector<Upload> uploads;;) {
      const auto outcome = Retrying([&] { return client_->ListMultipartUploads(request); });
      RETURN_IF_ERROR(StatusOf(outcome, "list the uploads in"));
      const model::ListMultipartUploadsResult& page = outcome.GetResult();
      for (const model::MultipartUpload& item : page.GetUploads()) {
        if (!item.GetKey().starts_with(prefix_ + prefix)) continue;
        uploads.push_back({item.GetKey().substr(prefix_.size()), item.GetUploadId()});
      }
      if (!page.GetIsTruncated()) return uploads;
      if (page.GetNextKeyMarker() == request.GetKeyMarker() &&
          page.GetNextUploadIdMarker() == request.GetUploadIdMarker()) {
        return EndlessListing();
      }
      request.SetKeyMarker(page.GetNextKeyMarker());
      request.SetUploadIdMarker(page.GetNextUploadIdMarker());
    }
  }

  absl::StatusOr<std::string> SignGet(const std::string& key, absl::Duration lifetime) override {
    return Sign(Aws::Http::HttpMethod::HTTP_GET, key, {}, {}, lifetime);
  }

  absl::StatusOr<std::string> SignPut(const std::string& key, const Fields& query,
                                      const Fields& headers, absl::Duration lifetime) override {
    return Sign(Aws::Http::HttpMethod::HTTP_PUT, key, query, headers, lifetime);
  }

 private:
  template <typename Request>
  Request In() const {
    Request request;
    request.SetBucket(bucket_);
    return request;
  }
  template <typename Request>
  Request At(const std::string& key) const {
    return In<Request>().WithKey(prefix_ + key);
  }
  template <typename Request>
  Request Of(const Upload& upload) const {
    return At<Request>(upload.key).WithUploadId(upload.id);
  }

  template <typename Outcome>
  absl::Status StatusOf(const Outcome& outcome, std::string_view action) const {
    if (outcome.IsSuccess()) return absl::OkStatus();
    const S3Error& error = outcome.GetError();
    const std::string message =
        absl::StrCat(kStoreFailed, "cannot ", action, " ", url_, ": ", s3::CauseOf(error));
    // Not any 404: the blobs of a bucket that is gone, or behind a wrong proxy, are not lost.
    const std::string& name = error.GetExceptionName();
    const bool is_missing = name == "NoSuchKey" || name == "NoSuchUpload" || name == "InvalidPart";
    return is_missing ? absl::NotFoundError(message) : absl::UnavailableError(message);
  }

  absl::Status EndlessListing() const {
    return absl::UnavailableError(absl::StrCat(kStoreFailed, "cannot list ", url_,
                                               ": the store does not say where to go on"));
  }

  absl::StatusOr<std::string> Sign(Aws::Http::HttpMethod method, const std::string& key,
                                   const Fields& query, const Fields& headers,
                                   absl::Duration lifetime) const {
    // The client's own way to sign has no place for a query.
    const auto endpoint =
        client_->accessEndpointProvider()->ResolveEndpoint({{Aws::String("Bucket"), bucket_}});
    std::string url;
    if (endpoint.IsSuccess()) {
      Aws::Http::URI uri = endpoint.GetResult().GetURI();
      uri.AddPathSegments(prefix_ + key);
      for (const auto& [name, value] : query) uri.AddQueryStringParameter(name.c_str(), value);
      url = client_->Aws::Client::AWSClient::GeneratePresignedUrl(
          uri, method, options_.region.c_str(), "s3",
          Aws::Http::HeaderValueCollection(headers.begin(), headers.end()),
          absl::ToInt64Seconds(lifetime));
    }
    // Without credentials, the SDK returns the URL unsigned.
    if (url.find("X-Amz-Signature=") != std::string::npos) return url;
    return absl::UnavailableError(absl::StrCat(kStoreFailed, "cannot sign a request for ", url_,
                                               "; check the coordinator's credentials"));
  }

  const std::string bucket_;
  const std::string prefix_;
  const std::string url_;
  const s3::ClientOptions options_;
  const std::unique_ptr<Aws::S3::S3Client> client_;
};

}  // namespace

Bucket* MusterMakeBucket(const char* bucket, const char* prefix) {
  // Never shut down, since the order in which libraries end at exit is unknown.
  [[maybe_unused]] static const absl::NoDestructor<s3::Sdk> kSdk;
  return new AwsBucket(bucket, prefix);
}

}  // namespace muster

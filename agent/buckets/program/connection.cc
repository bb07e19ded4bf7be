#include "agent/buckets/program/connection.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/os/backoff.h"
#include "common/os/steady_clock.h"
#include "common/text/printable.h"

namespace muster::buckets {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
constexpr absl::Duration kLongestPause = absl::Seconds(10);
constexpr int kQuietAttempts = 2;  // A busy store refuses a request now and then.
constexpr int kMostRegionChanges = 2;

// It becomes part of a host's name.
bool IsRegion(std::string_view text) {
  return !text.empty() && text.size() < 64 &&
         std::ranges::all_of(
             text, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; });
}

bool IsEndpoint(std::string_view text) {
  return (text.starts_with("http://") || text.starts_with("https://")) &&
         text.find_first_of("@?# ") == std::string_view::npos;
}

}  // namespace

// No refusal repeats a value, since any may be a secret.
absl::Status Connection::Open(const BucketRequest& request) {
  std::map<std::string, std::string> given;
  for (const auto& [name, text] : request.variables()) {
    const std::string& value = given[name] = absl::StripAsciiWhitespace(text);
    if (std::ranges::any_of(value, absl::ascii_iscntrl)) {
      return absl::InvalidArgumentError(Printable(name) + " must be one line; set it again");
    }
    // libcurl takes these only from the environment.
    if (absl::EndsWithIgnoreCase(name, "_proxy")) ::setenv(name.c_str(), value.c_str(), 1);
  }
  options_ = s3::OptionsFrom([&](const char* name) { return given[name]; });
  options_.connections = Workers::kThreads + 1;
  if (!options_.endpoint.empty() && !IsEndpoint(options_.endpoint)) {
    return absl::InvalidArgumentError(
        "AWS_ENDPOINT_URL must be an address such as https://s3.example.org, with no password");
  }
  if (!IsRegion(options_.region)) {
    return absl::InvalidArgumentError("AWS_REGION must be a region's name, such as eu-west-1");
  }
  const std::string& attempts = given["AWS_MAX_ATTEMPTS"];
  if (!attempts.empty() && (!absl::SimpleAtoi(attempts, &most_attempts_) || most_attempts_ < 1)) {
    return absl::InvalidArgumentError("AWS_MAX_ATTEMPTS must be a whole number, of at least 1");
  }
  patience_ =
      most_attempts_ > 0 ? absl::InfiniteDuration() : absl::Seconds(request.patience_seconds());
  const std::string& id = given["AWS_ACCESS_KEY_ID"];
  const std::string& secret = given["AWS_SECRET_ACCESS_KEY"];
  if (id.empty() != secret.empty()) {
    return absl::InvalidArgumentError(
        "one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is empty; set it");
  }
  if (id.empty()) return absl::OkStatus();
  options_.credentials = std::make_shared<Aws::Auth::SimpleAWSCredentialsProvider>(
      id, secret, given["AWS_SESSION_TOKEN"]);
  return absl::OkStatus();
}

Connection::Client Connection::ClientFor(const std::string& bucket) {
  const absl::MutexLock lock(mutex_);
  const std::string& region = regions_.try_emplace(bucket, options_.region).first->second;
  std::unique_ptr<Aws::S3::S3Client>& client = clients_[region];
  if (client == nullptr) {
    s3::ClientOptions options = options_;
    options.region = region;
    client = s3::MakeClient(options);
  }
  return *client;
}

bool Connection::FollowRegion(const std::string& bucket, Client asked,
                              const Aws::S3::S3Error& error) {
  const auto& headers = error.GetResponseHeaders();
  const auto named = headers.find("x-amz-bucket-region");
  if (named == headers.end() || !IsRegion(named->second)) return false;
  const absl::MutexLock lock(mutex_);
  regions_[bucket] = named->second;
  return clients_[named->second].get() != &asked;
}

absl::Status Connection::Try(const Purpose& purpose, absl::FunctionRef<Failure(Client)> request) {
  absl::Time deadline = absl::InfiniteFuture();
  Backoff backoff(kFirstPause, kLongestPause);
  int region_changes = 0;
  for (int attempts = 1;; ++attempts) {
    Client client = ClientFor(purpose.bucket);
    const Failure failure = request(client);
    if (!failure) return absl::OkStatus();
    if (FollowRegion(purpose.bucket, client, *failure) && ++region_changes <= kMostRegionChanges) {
      --attempts;
      continue;
    }
    deadline = std::min(deadline, SteadyNow() + patience_);
    if (!s3::IsTransient(*failure) || attempts == most_attempts_ || SteadyNow() >= deadline) {
      return Explain(purpose, *failure, attempts);
    }
    if (attempts > kQuietAttempts) {
      BucketReply reply;
      reply.set_trouble(s3::CauseOf(*failure));
      channel_.Send(reply);
    }
    if (!workers_.Sleep(backoff.Next())) return absl::CancelledError();
  }
}

absl::Status Connection::Explain(const Purpose& purpose, const Aws::S3::S3Error& error,
                                 int attempts) const {
  using enum absl::StatusCode;
  const std::string& name = error.GetExceptionName();
  const int status = static_cast<int>(error.GetResponseCode());
  const auto with = [&](absl::StatusCode code, std::string_view fix) {
    return absl::Status(
        code,
        absl::StrCat(s3::CauseOf(error), purpose.key.empty() ? "" : " for " + Quoted(purpose.key),
                     attempts > 1 ? absl::StrCat(", in ", attempts, " tries") : "", "; ", fix));
  };
  const std::string store = options_.endpoint.empty() ? "Amazon S3" : options_.endpoint;
  if (s3::IsUnanswered(error) && !s3::IsTransient(error)) {
    return with(kFailedPrecondition, "set AWS_CA_BUNDLE to a file with its authority");
  }
  if (s3::IsUnanswered(error)) {
    return with(kFailedPrecondition,
                absl::StrCat("check AWS_ENDPOINT_URL, and that the nodes can reach ", store));
  }
  if (s3::IsTransient(error)) return with(kFailedPrecondition, "try again once it has recovered");
  if (name == "NoSuchBucket") {
    return with(kFailedPrecondition, absl::StrCat(store, " has no bucket ", purpose.bucket,
                                                  ", so check its name and AWS_ENDPOINT_URL"));
  }
  if (status == 404) return with(kNotFound, "check the URL and AWS_ENDPOINT_URL");
  if (status == 412) return with(kAborted, "it has changed, so wait until nothing writes there");
  if (name == "InvalidAccessKeyId" || name == "SignatureDoesNotMatch") {
    return with(kUnauthenticated,
                absl::StrCat(store,
                             " does not take the job's keys, so set AWS_ACCESS_KEY_ID and "
                             "AWS_SECRET_ACCESS_KEY again with `muster secret set`"));
  }
  if (name == "ExpiredToken" || name == "InvalidToken" || name == "TokenRefreshRequired") {
    return with(kUnauthenticated, "renew AWS_SESSION_TOKEN and its keys with `muster secret set`");
  }
  if (name == "InvalidObjectState") {
    return with(kFailedPrecondition, "it is archived, so restore it first");
  }
  if ((status == 401 || status == 403) && options_.credentials == nullptr) {
    return with(
        kPermissionDenied,
        "the bucket is not public, so store AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY with "
        "`muster secret set`, and list them under `secrets`");
  }
  if (status == 401 || status == 403) {
    return with(kPermissionDenied,
                absl::StrCat("give the job keys that have the permission ", purpose.permission));
  }
  return with(kFailedPrecondition, "check AWS_REGION and AWS_ENDPOINT_URL");
}

}  // namespace muster::buckets

#include "common/s3/client.h"

#include <aws/core/Aws.h>
#include <aws/core/client/DefaultRetryStrategy.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/os/ca_file.h"

namespace muster::s3 {
namespace {

const Aws::SDKOptions& SdkOptions() {
  static const Aws::SDKOptions kOptions = [] {
    Aws::SDKOptions options;
    // Else it asks for another key than the one with `//` or `:` in it.
    options.httpOptions.preservePathSeparators = true;
    options.httpOptions.compliantRfc3986Encoding = true;
    return options;
  }();
  return kOptions;
}

// The SDK passes on libcurl's code only in its message. These two are about certificates.
bool IsUntrusted(const Aws::S3::S3Error& error) {
  return error.GetMessage().starts_with("curlCode: 60,") ||
         error.GetMessage().starts_with("curlCode: 77,");
}

}  // namespace

Sdk::Sdk() { Aws::InitAPI(SdkOptions()); }

Sdk::~Sdk() { Aws::ShutdownAPI(SdkOptions()); }

ClientOptions OptionsFrom(absl::FunctionRef<std::string(const char* name)> variable) {
  const auto either = [&](const char* first, const char* second) {
    const std::string value = variable(first);
    return value.empty() ? variable(second) : value;
  };
  ClientOptions options = {.endpoint = either("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
                           .ca_file = either("AWS_CA_BUNDLE", "SSL_CERT_FILE")};
  while (options.endpoint.ends_with('/')) options.endpoint.pop_back();
  const std::string region = either("AWS_REGION", "AWS_DEFAULT_REGION");
  if (!region.empty()) options.region = region;
  return options;
}

std::unique_ptr<Aws::S3::S3Client> MakeClient(const ClientOptions& options) {
  Aws::S3::S3ClientConfiguration config(
      Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = true});
  config.disableIMDS = true;
  config.region = options.region;
  config.endpointOverride = options.endpoint;
  // Few other stores have a DNS name for each bucket.
  config.useVirtualAddressing = options.endpoint.empty();
  config.caFile = options.ca_file.empty() ? SystemCaFile() : options.ca_file;
  config.allowSystemProxy = true;
  config.followRedirects = Aws::Client::FollowRedirectsPolicy::NEVER;
  config.maxConnections = options.connections;
  config.connectTimeoutMs = 10'000;
  config.requestTimeoutMs = 60'000;  // Without a byte.
  config.disableExpectHeader = true;
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(/*maxRetries=*/0);
  // Many stores refuse the checksums that the SDK would add, or store them as content.
  config.checksumConfig.requestChecksumCalculation =
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  config.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials = options.credentials;
  if (credentials == nullptr) {
    credentials = std::make_shared<Aws::Auth::AnonymousAWSCredentialsProvider>();
  }
  return std::make_unique<Aws::S3::S3Client>(credentials, nullptr, config);
}

bool IsUnanswered(const Aws::S3::S3Error& error) {
  return error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION;
}

bool IsTransient(const Aws::S3::S3Error& error) {
  if (IsUnanswered(error)) return !IsUntrusted(error);
  // The first may follow a status of 200. After the last, the SDK corrects its clock.
  constexpr std::string_view kNames[] = {
      "InternalError",  "SlowDown",         "RequestTimeout",      "BadDigest",
      "IncompleteBody", "OperationAborted", "RequestTimeTooSkewed"};
  const int code = static_cast<int>(error.GetResponseCode());
  return code == 408 || code == 429 || (code >= 500 && code != 501) ||
         std::ranges::count(kNames, error.GetExceptionName()) > 0;
}

std::string CauseOf(const Aws::S3::S3Error& error) {
  const int code = static_cast<int>(error.GetResponseCode());
  if (IsUntrusted(error)) return "the store's certificate is not trusted";
  if (IsUnanswered(error) || code < 100) {
    const std::string& said = error.GetMessage();
    const size_t start = said.starts_with("curlCode") ? said.find(' ', said.find(',')) + 1 : 0;
    return absl::StrCat("the store did not answer (",
                        absl::Utf8SafeCHexEscape(said.substr(start, 200)), ")");
  }
  const std::string& name = error.GetExceptionName();
  const bool is_word =
      !name.empty() && name.size() <= 64 && std::ranges::all_of(name, absl::ascii_isalnum);
  return absl::StrCat("the store answered ", code, is_word ? " " + name : "");
}

}  // namespace muster::s3

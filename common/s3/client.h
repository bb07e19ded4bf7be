// Sets up the AWS SDK's client for S3, and reads its errors.
#pragma once

#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/s3/S3Client.h>

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"

namespace muster::s3 {

// The SDK's global state. Make one before anything else of the SDK's, and keep it the longest.
class Sdk {
 public:
  Sdk();
  Sdk(const Sdk&) = delete;
  Sdk& operator=(const Sdk&) = delete;
  ~Sdk();
};

struct ClientOptions {
  std::string endpoint;  // Empty for Amazon's.
  std::string region = "us-east-1";
  std::string ca_file;  // Empty for the system's.
  // Null for unsigned requests. The client never looks for credentials by itself.
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials;
  int connections = 32;
};

// By the standard variables, of which an unset one is empty. It sets no credentials.
ClientOptions OptionsFrom(absl::FunctionRef<std::string(const char* name)> variable);

// It makes each request once, and leaves retries to its caller. Thread-safe.
std::unique_ptr<Aws::S3::S3Client> MakeClient(const ClientOptions& options);

// Whether the same request may succeed later: after throttling, an outage or damage on the way.
bool IsTransient(const Aws::S3::S3Error& error);

// Whether no answer came at all.
bool IsUnanswered(const Aws::S3::S3Error& error);

// As in "the store answered 503 SlowDown". It leaves out the store's own words, which may repeat a
// key's id or a signature.
std::string CauseOf(const Aws::S3::S3Error& error);

}  // namespace muster::s3

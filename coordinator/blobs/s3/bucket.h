// The objects under one prefix of an S3 bucket. Keys leave that prefix out. Thread-safe.
//
// Each call tries again for a few seconds after throttling or a broken connection. A missing object
// or upload is NOT_FOUND. Any other failure is UNAVAILABLE, since an operator can mend it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster {

class Bucket {
 public:
  using Fields = std::map<std::string, std::string>;
  struct Object {
    std::string key;
    int64_t size = 0;
    absl::Time modified;
    Fields metadata;  // Only from Head.
  };
  // A multipart upload.
  struct Upload {
    std::string key;
    std::string id;

    auto operator<=>(const Upload&) const = default;
  };

  virtual ~Bucket() = default;

  // As s3://BUCKET/PREFIX.
  virtual const std::string& url() const = 0;
  // FAILED_PRECONDITION, with the fix, if the store is there and refuses these settings.
  virtual absl::Status CheckAccess() = 0;

  virtual absl::Status Put(const std::string& key, std::string_view data) = 0;
  // Up to `length` bytes, which must not be 0; fewer only at the object's end.
  virtual absl::StatusOr<std::string> Get(const std::string& key, int64_t offset,
                                          int64_t length) = 0;
  virtual absl::StatusOr<Object> Head(const std::string& key) = 0;
  // Of up to 5 GiB.
  virtual absl::Status Copy(const std::string& from, const std::string& to) = 0;
  // Until `visit` returns false.
  virtual absl::Status List(const std::string& prefix,
                            absl::FunctionRef<bool(const Object&)> visit) = 0;
  // One that is missing is no failure. It is tried only once, since the caller may not lead for
  // long.
  virtual absl::Status Delete(std::span<const std::string> keys) = 0;

  // Parts count from 0, and are known by their ETags.
  virtual absl::StatusOr<Upload> BeginUpload(const std::string& key) = 0;
  virtual absl::StatusOr<std::string> PutPart(const Upload& upload, int part,
                                              std::string_view data) = 0;
  virtual absl::StatusOr<std::string> FindPart(const Upload& upload, int part) = 0;
  // NOT_FOUND also if it lacks such parts.
  virtual absl::Status CompleteUpload(const Upload& upload, std::span<const std::string> etags) = 0;
  virtual absl::Status AbortUpload(const Upload& upload) = 0;
  virtual absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& prefix) = 0;

  // These return URLs that work for `lifetime`, and only with these headers. They ask no server.
  virtual absl::StatusOr<std::string> SignGet(const std::string& key, absl::Duration lifetime) = 0;
  virtual absl::StatusOr<std::string> SignPut(const std::string& key, const Fields& query,
                                              const Fields& headers, absl::Duration lifetime) = 0;
};

// Takes its endpoint, region and credentials from the standard settings of AWS. It asks no server.
absl::StatusOr<std::shared_ptr<Bucket>> OpenBucket(const std::string& url);

// Deletes all objects whose keys start so.
absl::Status DeleteUnder(Bucket& bucket, const std::string& prefix);

// What the module gives its loader. `prefix` is empty or ends with a slash. The caller owns the
// result.
extern "C" Bucket* MusterMakeBucket(const char* bucket, const char* prefix);

}  // namespace muster

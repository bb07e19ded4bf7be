// Places in S3 buckets, as a job names them. No I/O.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/v1/job.pb.h"

namespace muster {

inline constexpr std::string_view kBucketScheme = "s3://";
inline constexpr size_t kMaxBucketKeyBytes = 1024;  // S3's own limit.

struct BucketUrl {
  std::string ToString() const;
  // The key as a prefix: empty, or with a final slash.
  std::string Folder() const;

  std::string bucket;
  std::string key;  // As it was written. It may be empty, or end with a slash.
};

inline bool IsBucketUrl(std::string_view text) { return text.starts_with(kBucketScheme); }

// INVALID_ARGUMENT, in words that follow a field's name.
absl::StatusOr<BucketUrl> ParseBucketUrl(std::string_view text);

// It appears under the key's last name, or else the bucket's.
v1::Input InputAt(const BucketUrl& url);

bool HasBucketInputs(const v1::JobSpec& spec);

// Where a path in the workdir comes from, if it lies in an input from a bucket.
std::optional<std::string> UrlInInputs(const v1::JobSpec& spec, std::string_view path);

// The folder that gets a job's results, for a valid spec with an `outputs_to`. No two jobs have the
// same, so none overwrites another's results or leaves its files among them.
BucketUrl ResultsUrlOf(const v1::JobSpec& spec, std::string_view job_id);

}  // namespace muster

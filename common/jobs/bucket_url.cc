#include "common/jobs/bucket_url.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/files/tree.h"
#include "common/text/printable.h"

namespace muster {
namespace {

// Old buckets, and other stores than Amazon's, have more than lower-case letters and 63 bytes.
bool IsBucketName(std::string_view name) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains(".-_", c); };
  return name.size() >= 3 && name.size() <= 255 && absl::ascii_isalnum(name.front()) &&
         std::ranges::all_of(name, fits);
}

}  // namespace

std::string BucketUrl::ToString() const {
  return absl::StrCat(kBucketScheme, bucket, key.empty() ? "" : "/", key);
}

std::string BucketUrl::Folder() const {
  return key.empty() || key.ends_with('/') ? key : key + "/";
}

// No refusal repeats the text, which may hold a key or a signature.
absl::StatusOr<BucketUrl> ParseBucketUrl(std::string_view text) {
  if (!absl::ConsumePrefix(&text, kBucketScheme)) {
    return absl::InvalidArgumentError(
        "must be s3://BUCKET/PREFIX; for another store than Amazon's, set AWS_ENDPOINT_URL too");
  }
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  const auto& [bucket, key] = parts;
  if (!IsBucketName(bucket)) {
    return absl::InvalidArgumentError(
        "needs a bucket's name after s3://, of 3 to 255 letters, digits, dots, dashes and "
        "underscores; credentials go in `secrets`, and a server's address in AWS_ENDPOINT_URL");
  }
  if (key.size() > kMaxBucketKeyBytes || Printable(key) != key) {
    return absl::InvalidArgumentError("needs a key of one line and at most 1024 bytes");
  }
  if (!key.empty() && !IsSafePath(absl::StripSuffix(key, "/"))) {
    return absl::InvalidArgumentError(
        "has a key with `//`, `.` or `..` in it; write the key as the bucket lists it");
  }
  return BucketUrl{bucket, key};
}

v1::Input InputAt(const BucketUrl& url) {
  const std::string_view path = absl::StripSuffix(url.key, "/");
  v1::Input input;
  input.set_path(path.empty() ? url.bucket : path.substr(path.rfind('/') + 1));
  input.set_url(url.ToString());
  return input;
}

bool HasBucketInputs(const v1::JobSpec& spec) {
  return std::ranges::any_of(spec.inputs(),
                             [](const v1::Input& input) { return !input.url().empty(); });
}

std::optional<std::string> UrlInInputs(const v1::JobSpec& spec, std::string_view path) {
  const std::string plain = NormalizedPath(path).value_or("");
  for (const v1::Input& input : spec.inputs()) {
    if (input.url().empty() || !IsUnder(plain, input.path())) continue;
    return absl::StrCat(absl::StripSuffix(input.url(), "/"), plain.substr(input.path().size()));
  }
  return std::nullopt;
}

BucketUrl ResultsUrlOf(const v1::JobSpec& spec, std::string_view job_id) {
  const BucketUrl given = ParseBucketUrl(spec.outputs_to()).value_or(BucketUrl());
  return {given.bucket, absl::StrCat(given.Folder(), spec.name(), "-", job_id, "/")};
}

}  // namespace muster

#include "coordinator/blobs/s3/store_checks.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files/digest.h"
#include "common/files/direct/limits.h"
#include "common/files/direct/signed_http.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr std::string_view kRightContent = "the right content";
constexpr std::string_view kWrongContent = "the wrong content";
constexpr int64_t kTrialBytes = kRightContent.size();

class StoreTrial {
 public:
  explicit StoreTrial(Bucket& bucket) : bucket_(bucket) {}
  StoreTrial(const StoreTrial&) = delete;
  ~StoreTrial() { bucket_.Delete(keys_).IgnoreError(); }

  // Whether the store then has an object.
  absl::StatusOr<bool> Takes(std::string_view content, const Bucket::Fields& signed_headers,
                             Bucket::Fields other_headers = {}) {
    const std::string key = keys_.emplace_back("trial-" + RandomHex(8));
    ASSIGN_OR_RETURN(std::string url, bucket_.SignPut(key, {}, signed_headers, kSignatureLifetime));
    other_headers.insert(signed_headers.begin(), signed_headers.end());
    absl::Status put = http_
                           .Put({std::move(url), other_headers}, std::ssize(content),
                                [&](int64_t offset) { return content.substr(offset); })
                           .status();
    // Silence or throttling is no refusal, and would make a store look strict.
    if (!put.ok() && !SignedHttp::IsRefusal(put)) return put;
    absl::Status found = bucket_.Head(key).status();
    if (!found.ok() && !absl::IsNotFound(found)) return found;
    return found.ok();
  }

  absl::StatusOr<bool> TakesOnlyRight(const Bucket::Fields& headers) {
    ASSIGN_OR_RETURN(const bool takes_wrong, Takes(kWrongContent, headers));
    return takes_wrong ? false : Takes(kRightContent, headers);
  }

  // With this header, a PUT becomes a copy of any object that the coordinator may read.
  absl::StatusOr<bool> Copies(const Bucket::Fields& headers) {
    const std::string source = keys_.emplace_back("trial-" + RandomHex(8));
    RETURN_IF_ERROR(bucket_.Put(source, kWrongContent));
    const std::string_view folder =
        absl::StripSuffix(absl::StripPrefix(bucket_.url(), "s3://"), "/");
    return Takes(kRightContent, headers,
                 {{"x-amz-copy-source", absl::StrCat("/", folder, "/", source)}});
  }

 private:
  Bucket& bucket_;
  SignedHttp http_;
  std::vector<std::string> keys_;
};

}  // namespace

Bucket::Fields Md5Headers(int64_t size, std::string_view md5) {
  return {{"content-length", absl::StrCat(size)}, {"content-md5", absl::Base64Escape(md5)}};
}

Bucket::Fields Sha256Headers(int64_t size, std::string_view digest) {
  const RawDigest bytes = ToRaw(digest);
  return {{"content-length", absl::StrCat(size)},
          {"x-amz-checksum-sha256", absl::Base64Escape({bytes.data(), bytes.size()})}};
}

absl::StatusOr<StoreChecks> TryStoreChecks(Bucket& bucket) {
  StoreTrial trial(bucket);
  StoreChecks checks;
  Bucket::Fields by_md5 = Md5Headers(kTrialBytes, Md5Of(kRightContent));
  ASSIGN_OR_RETURN(const bool takes_unsigned, trial.Copies(by_md5));
  if (takes_unsigned) {
    // No object has this ETag, so no copy is made.
    checks.guards = {{"x-amz-copy-source-if-match", "\"none\""}};
    by_md5.insert(checks.guards.begin(), checks.guards.end());
    ASSIGN_OR_RETURN(const bool still_copies, trial.Copies(by_md5));
    if (still_copies) return checks;
  } else {
    ASSIGN_OR_RETURN(checks.checks_sha256,
                     trial.TakesOnlyRight(Sha256Headers(kTrialBytes, DigestOf(kRightContent))));
  }
  ASSIGN_OR_RETURN(checks.checks_md5, trial.TakesOnlyRight(by_md5));
  return checks;
}

}  // namespace muster

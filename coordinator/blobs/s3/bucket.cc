// The AWS SDK and its forty libraries are in a module, so that they cost nothing until it is
// loaded.
#include "coordinator/blobs/s3/bucket.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "common/jobs/bucket_url.h"
#include "common/os/process.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {

absl::StatusOr<std::shared_ptr<Bucket>> OpenBucket(const std::string& url) {
  ASSIGN_OR_RETURN(const BucketUrl parsed, ParseBucketUrl(url));
  void* module = ::dlopen(SiblingProgram("muster-s3-store.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* maker = module != nullptr ? ::dlsym(module, "MusterMakeBucket") : nullptr;
  if (maker == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("--blob-store needs muster-s3-store.so beside muster-coordinator (",
                     Printable(::dlerror()), "); install Muster again"));
  }
  const auto make = reinterpret_cast<decltype(&MusterMakeBucket)>(maker);
  return std::shared_ptr<Bucket>(make(parsed.bucket.c_str(), parsed.Folder().c_str()));
}

absl::Status DeleteUnder(Bucket& bucket, const std::string& prefix) {
  std::vector<std::string> keys;
  RETURN_IF_ERROR(bucket.List(prefix, [&](const Bucket::Object& object) {
    keys.push_back(object.key);
    return true;
  }));
  return bucket.Delete(keys);
}

}  // namespace muster

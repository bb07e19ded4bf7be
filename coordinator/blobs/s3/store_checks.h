// What a store really enforces of a signed PUT. Stores differ in that, and some accept a checksum
// that they never look at, so the coordinator tries it.
#pragma once

#include "coordinator/blobs/s3/bucket.h"

namespace muster {

struct StoreChecks {
  // A PUT writes only the bytes whose MD5 was signed.
  bool checks_md5 = false;
  // Likewise for SHA-256, and it takes no header that was not signed.
  bool checks_sha256 = false;
  // To be signed with every PUT, for those to hold.
  Bucket::Fields guards;
};

// Writes and deletes a few small objects.
absl::StatusOr<StoreChecks> TryStoreChecks(Bucket& bucket);

// The headers that tie a PUT to its content.
Bucket::Fields Md5Headers(int64_t size, std::string_view md5);
Bucket::Fields Sha256Headers(int64_t size, std::string_view digest);

}  // namespace muster

// What the coordinator and its callers agree on for transfers to and from an object store.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/time/time.h"

namespace muster {

// Begins the message of a call that is UNAVAILABLE because the object store is. A marker of the
// protocol, which tells that from an outage of the coordinator.
inline constexpr std::string_view kStoreFailed = "the object store fails: ";

inline constexpr int kMaxSignedPerCall = 1000;
inline constexpr absl::Duration kSignatureLifetime = absl::Minutes(15);
inline constexpr int64_t kMaxParts = 10'000;  // S3's own limit.

// The parts of one blob, by the rule of DirectAccess.part_bytes.
class PartPlan {
 public:
  PartPlan(int64_t blob_bytes, int64_t least_part_bytes)
      : blob_bytes_(blob_bytes),
        part_bytes_(least_part_bytes > 0 ? least_part_bytes : blob_bytes + 1) {
    while (count() > kMaxParts) part_bytes_ *= 2;
  }

  int64_t count() const { return blob_bytes_ == 0 ? 1 : (blob_bytes_ - 1) / part_bytes_ + 1; }
  int64_t OffsetOf(int64_t part) const { return part * part_bytes_; }
  int64_t SizeOf(int64_t part) const {
    return part + 1 < count() ? part_bytes_ : blob_bytes_ - OffsetOf(part);
  }

 private:
  int64_t blob_bytes_;
  int64_t part_bytes_;
};

}  // namespace muster

// The refusals that an attempt waits out, for as long as the coordinator lists it.
#pragma once

#include "common/rpc/errors.h"

namespace muster {

// An attempt that was given up with its node is adopted again if the node returns in time.
inline bool IsRetryable(const absl::Status& status) {
  const v1::ErrorReason reason = ErrorInfoOf(status).reason();
  return IsTransient(status) || reason == v1::ERROR_REASON_ATTEMPT_NOT_FOUND ||
         reason == v1::ERROR_REASON_DISK_FULL;
}

}  // namespace muster

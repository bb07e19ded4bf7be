// The time from SIGTERM to SIGKILL. A stored spec has a `grace` only if the job named one.
#pragma once

#include "absl/time/time.h"
#include "common/rpc/time.h"
#include "muster/v1/job.pb.h"

namespace muster {

inline absl::Duration GraceOf(const v1::JobSpec& spec) {
  return spec.has_grace() ? FromProto(spec.grace()) : absl::Seconds(60);
}

// For ranks that are still writing a save when their grace ends.
inline absl::Duration LongestGraceOf(const v1::JobSpec& spec) {
  return spec.has_grace() ? GraceOf(spec) : absl::Minutes(10);
}

}  // namespace muster

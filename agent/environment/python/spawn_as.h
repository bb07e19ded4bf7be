#pragma once

#include "common/os/process.h"
#include "common/os/unix_ids.h"

namespace muster {

// Spawn, for root: the child has these ids for good, and starts in `/`. It exits with 126 if it
// cannot take them or run the program.
absl::StatusOr<pid_t> SpawnAs(const UnixIds& ids, const SpawnOptions& options);

}  // namespace muster

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace muster {

// Past this, threads that work on files mostly wait for each other in the kernel.
inline constexpr size_t kMostFileThreads = 8;

// Calls `work` with each number below `count`, on this thread and on more, up to one for each core.
// They have this thread's account and jail. No further call begins after the first failure, which
// is returned.
absl::Status ParallelFor(size_t count, absl::FunctionRef<absl::Status(size_t)> work,
                         size_t most_threads = kMostFileThreads);

}  // namespace muster

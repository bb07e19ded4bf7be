// Reads many stored jobs, holding the engine's lock only for a few at a time. Both are CANCELLED
// once the guard's round may not go on.
#pragma once

#include "coordinator/blobs/retention/deletion_guard.h"

namespace muster {

inline constexpr size_t kJobsPerLock = 100;

using JobVisitor = absl::FunctionRef<absl::Status(const JobRecord&)>;

absl::Status ForEachUnfinishedJob(Engine& engine, const DeletionGuard& guard, JobVisitor visit);
// Those that ended before `end` and have their files, as far as the index of ends knows.
absl::Status ForEachEndedJob(Engine& engine, const DeletionGuard& guard, absl::Time end,
                             JobVisitor visit);

}  // namespace muster

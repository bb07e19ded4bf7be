// The jobs that a new one builds on.
#pragma once

#include "coordinator/engine/engine.h"

namespace muster {

absl::Status InvalidJob(std::string_view message);

// INVALID_JOB if they have been deleted.
absl::Status CheckHasFiles(const JobRecord& job);

// Turns the names in `after` into ids, and notes those that have yet to succeed.
absl::Status ResolveAfter(EngineState& state, const Credential& caller, JobRecord& job);
// Turns `resume_from` into an id, and takes that job's checkpoints.
absl::Status ResolveResume(EngineState& state, const Credential& caller, JobRecord& job);

}  // namespace muster

// Connects a crash with the files that the client did not send.
#pragma once

#include <string_view>

#include "muster/v1/job.pb.h"

namespace muster {

// If the failure names a path or a Python module that was left out of the workdir, puts why, and
// the fix, at the start of its next step.
void ExplainMissingFile(const v1::JobSpec& spec, std::string_view job_id, v1::RootCause& cause);

}  // namespace muster

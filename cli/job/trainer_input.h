// What a job for the built-in trainer needs from this machine: its files, and a first check.
#pragma once

#include "cli/job/input.h"

namespace muster::cli {

// Finds the data and the model's folder, unless they are the nodes'. `folder` is the job file's.
absl::Status FindTrainerFiles(const fs::path& folder, JobInput& input);

// Has muster-preflight judge the model and the data, says its notes, and enters its findings.
// A model's folder that has to travel becomes one of the inputs.
absl::Status CheckTrainerJob(JobInput& input, Runs runs);

}  // namespace muster::cli

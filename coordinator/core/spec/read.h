// Reads the values of a job file into a spec, each by its key's declaration.
#pragma once

#include "common/config/document.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// Sets the fields that `root` names, and leaves the others. Faults go to its document.
void ReadJob(const config::Field& root, v1::ParseJobResponse& job);

// Gives each field that is not set its `default_value`. The trainer fills in its own options.
void FillInKeyDefaults(v1::JobSpec& spec);

}  // namespace muster

// The keys of a job file, and the spellings that each accepts.
#pragma once

#include "common/config/document.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// Sets the fields that `root` names, and leaves the others. Faults go to its document.
void ReadJob(const config::Field& root, v1::ParseJobResponse& job);

}  // namespace muster

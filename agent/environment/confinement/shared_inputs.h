#pragma once

#include "agent/supervisor/protocol.h"
#include "common/os/process.h"
#include "muster/v1/job.pb.h"

namespace muster {

// Has the sources of the job's linked inputs mounted read-only. One stays writable if `mounts`
// covers it, or if it holds a place that the job must write to, such as its `checkpoint_dir`.
void ProtectSharedInputs(const v1::JobSpec& spec, const Environment& inherited,
                         supervisor::Confinement& confinement);

}  // namespace muster

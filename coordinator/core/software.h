// Translates what nodes have installed, and what jobs need of it, into the scheduler's terms.
#pragma once

#include "coordinator/scheduler/software.h"
#include "muster/v1/job.pb.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

scheduler::Software SoftwareOf(const v1::Node& node);

// For a valid spec.
scheduler::SoftwareNeeds SoftwareNeedsOf(const v1::JobSpec& spec);

}  // namespace muster

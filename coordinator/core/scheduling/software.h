// Translates what nodes have installed, and what jobs need of it, into the scheduler's terms.
#pragma once

#include "coordinator/scheduler/placement/software.h"
#include "muster/v1/job.pb.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

scheduler::Software SoftwareOf(const v1::Node& node);

// For a valid spec.
scheduler::SoftwareNeeds SoftwareNeedsOf(const v1::JobSpec& spec);

// `per-node` if the command is seen to run a launcher, else `per-gpu`.
std::string DefaultLaunch(const v1::JobSpec& spec);

// Whether the job's Python can be held against its requirements only once a node has prepared it.
bool AwaitsPythonCheck(const v1::JobSpec& spec);
// That check, on a node with this other software. Empty if it passes.
std::string ObjectionToPython(const v1::JobSpec& spec, const v1::Python& python,
                              scheduler::Software software, const scheduler::DeviceClass& device);

}  // namespace muster

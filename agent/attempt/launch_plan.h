// What each rank runs, and in which environment. docs/jobs.md lists the variables.
#pragma once

#include <string>

#include "agent/attempt/folder.h"
#include "agent/supervisor/protocol.h"
#include "common/os/process.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// What a launch needs to know about its node.
struct LaunchSite {
  v1::Node node;
  v1::Node by_rule;  // Its devices as the rules alone judge them.
  bool mask_by_uuid = false;
  std::string interface;  // The one with the node's address; empty if none has it.
  Environment inherited;
  fs::path trainer;
};

// What a job gets of its agent's environment. Unless it is to get `everything`, that is only what
// describes the machine, since the rest may hold the operator's secrets.
Environment InheritableEnvironment(Environment agents, bool everything);

// Pure. The assignment's devices must be the node's, and its port must be set.
supervisor::Plan PlanLaunch(const v1::Assignment& assignment, const LaunchSite& site,
                            const AttemptFolder& folder);

}  // namespace muster

// What the agent tells the hook, in agent/hook/, about the job and its devices.
#pragma once

#include <vector>

#include "common/os/process.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// For the Python hook. `gpus` are the job's on this node.
void SetHookVariables(const v1::Assignment& assignment, const v1::Node& node,
                      const std::vector<v1::Device>& gpus, Environment& env);

// For preload/masks.cc, once `env` has the masks of these GPUs.
void SetOwnCards(const std::vector<v1::Device>& gpus, Environment& env);

}  // namespace muster

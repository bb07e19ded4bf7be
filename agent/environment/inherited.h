// Which of the agent's own variables reach a job.
#pragma once

#include "common/os/process.h"

namespace muster {

// What a job gets of its agent's environment. Unless it is to get `everything`, that is only what
// describes the machine, since the rest may hold the operator's secrets.
Environment InheritableEnvironment(Environment agents, bool everything);

// The part of that which holds inside an image too.
Environment ForContainer(Environment inherited);

}  // namespace muster

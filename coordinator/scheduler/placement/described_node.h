// A node that a file describes, in an inventory's words: one of a pool's, or of a simulated fleet.
#pragma once

#include <vector>

#include "common/config/document.h"
#include "coordinator/scheduler/placement/fleet.h"

namespace muster::scheduler {

// Reads the inventory's keys along with `others`, and adds the node's classes to `fleet`. The node
// is idle and has no name. What is not stated of its cores, memory and disk is `unstated`.
Node ReadDescribedNode(const config::Field& entry, Fleet& fleet, HostResources unstated,
                       std::vector<config::Key> others);

}  // namespace muster::scheduler

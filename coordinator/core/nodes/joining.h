// Which agents may join the cluster, and under which name. `known` is the node that has that name
// already; else null.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "coordinator/core/nodes/live_node.h"
#include "coordinator/core/options.h"

namespace muster {

// Whether a new agent may take the name. `is_held`: another has a credential for it.
absl::Status CheckJoin(const v1::JoinRequest& request, const LiveNode* known, bool is_held,
                       const ClusterOptions& options);

// Checks a session's first message.
absl::Status CheckHello(const v1::SyncRequest& hello, const std::string& name,
                        const LiveNode* known, const ClusterOptions& options);

// Checks an agent's description of its node against the documented limits.
absl::Status CheckDescription(const v1::Node& node, const ClusterOptions& options);

}  // namespace muster

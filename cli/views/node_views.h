// Nodes as text for people.
#pragma once

#include <string>

#include "muster/v1/nodes.pb.h"

namespace muster::cli {

// A row for each model on each node, and then what is wrong.
std::string FormatNodes(const v1::ListNodesResponse& list);
// A row for each GPU.
std::string FormatTop(const v1::ListNodesResponse& list);

// A line for each thing that keeps jobs off the node or its GPUs, or is odd about them.
std::string FormatTrouble(const v1::Node& node);

}  // namespace muster::cli

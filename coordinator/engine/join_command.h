// The one shell line that makes a machine a node of the cluster.
#pragma once

#include <string>

#include "common/os/files.h"

namespace muster {

// `muster-coordinator join-command`.
int JoinCommandMain(int argc, char** argv);

// Ends the line that a coordinator prints when it is ready. The command holds the join token, so
// only a terminal gets it; a log gets the way to ask for it, on that same line.
std::string JoinAdvice(const fs::path& state_folder);

}  // namespace muster

// Looks into a job's shell script before several copies of it are started.
#pragma once

#include <optional>

#include "common/os/files.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// A finding, if the launch mode is still a guess and the command runs a script that names a
// launcher. The copies would find that out too, but only after they had all done what comes first.
std::optional<v1::Finding> FindWrapper(const v1::Assignment& assignment, const fs::path& workdir);

}  // namespace muster

// Which jobs a call means that ends or deletes some. It takes the id or the name of a job or a
// sweep, as any call does, but a name that leaves a doubt is AMBIGUOUS_NAME.
#pragma once

#include <string>
#include <vector>

#include "coordinator/engine/engine.h"

namespace muster {

// A name means the one of that name that has not ended, the caller's own before any other.
absl::StatusOr<std::vector<JobRecord>> FindJobsToStop(EngineState& state, const Credential& caller,
                                                      const std::string& id_or_name);

// A name means the caller's newest of that name, provided that no older one has files.
absl::StatusOr<std::vector<JobRecord>> FindJobsToDelete(EngineState& state,
                                                        const Credential& caller,
                                                        const std::string& id_or_name);

}  // namespace muster

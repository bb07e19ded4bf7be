// The coordinator's flags, variables and config file.
#pragma once

#include <optional>

#include "coordinator/engine/server.h"

namespace muster {

// Returns an exit code if the coordinator should not start, having printed what there is to say.
// `argv` must outlive the options, whose `config` reads it again.
std::optional<int> ReadSettings(int argc, char** argv, ServerOptions& options, bool& has_lifeline);

}  // namespace muster

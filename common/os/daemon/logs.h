// A daemon's output: as text that is safe to show, or as JSON, one object a line, for collectors.
#pragma once

#include "common/config/daemon_flags.h"

namespace muster {

config::DaemonFlag LogFormatFlag(bool& wants_json);

// Covers the log, std::cerr and std::cout, which stays text if a starter on a lifeline reads it.
// Call it after making the Daemon, and before any thread starts.
void UseLogFormat(bool wants_json, bool has_lifeline);

}  // namespace muster

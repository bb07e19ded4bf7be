// A daemon's output as JSON, one object a line, for log collectors.
#pragma once

#include "common/config/daemon_flags.h"

namespace muster {

config::DaemonFlag LogFormatFlag(bool& wants_json);

// Covers the log, std::cerr and std::cout, unless a starter on a lifeline reads the last. Call it
// after making the Daemon, and before any thread starts.
void UseJsonLogs(bool has_lifeline);

}  // namespace muster

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/daemon_flags.h"
#include "common/os/network.h"

namespace muster {

inline bool IsEveryInterface(const std::string& host) { return host == "0.0.0.0" || host == "::"; }

struct DashboardOptions {
  std::optional<HostPort> listen = HostPort{"127.0.0.1", 7421};  // Nothing for `off`.
  bool is_chosen = false;          // By the operator, so no other port will do.
  std::vector<std::string> hosts;  // More names that it may be reached by.
};

config::DaemonFlag HttpFlag(DashboardOptions& options);
config::DaemonFlag HttpHostFlag(DashboardOptions& options);

// A chosen address must be free from the start, so that a standby does not find out on taking over.
absl::Status CheckDashboardAddress(const DashboardOptions& options);

}  // namespace muster

#pragma once

#include <map>
#include <string>

#include "agent/environment/accounts/accounts.h"
#include "agent/environment/confinement/confiner.h"
#include "agent/hardware/monitor.h"
#include "agent/storage/file_cache.h"
#include "common/config/daemon_flags.h"
#include "common/files/retention.h"
#include "common/text/units.h"

namespace muster {

struct AgentOptions {
  fs::path join_file;
  fs::path state_folder;
  std::string name;
  std::string address;
  std::map<std::string, std::string> labels;
  AccountOptions accounts;
  ConfinementOptions confinement;
  fs::path inventory;
  MonitorOptions hardware;
  bool inherit_environment = false;
  std::string container_runtime;
  std::vector<std::string> container_arguments;
  int64_t log_limit_bytes = 4 * kGiB;
  int64_t cache_bytes = FileCache::kDefaultCapacityBytes;
  absl::Duration retention = kDefaultRetention;
  bool drains_on_signal = false;
  bool awaits_name = false;
  fs::path status_file;
  bool json_logs = false;
  bool has_lifeline = false;
};

// The flags write to `options`.
config::DaemonDescription DescribeAgent(AgentOptions& options);

}  // namespace muster

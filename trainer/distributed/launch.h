// What the launcher (Muster's agent, torchrun or a shell) tells a rank through its environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/precision/precision.h"

namespace muster {

enum class DeviceKind { kCpu, kCuda };

struct Launch {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;

  // The rendezvous, for several ranks only.
  std::string master_address;
  uint16_t master_port = 0;
  bool launcher_hosts_store = false;
  int restart_count = 0;

  std::optional<DeviceKind> device;      // Unset: a GPU if there is one.
  std::optional<Precision> precision;    // Unset: the device's best native one.
  std::optional<int64_t> device_memory;  // The most bytes that this rank may plan for.
  bool simulated = false;
  bool precision_granted = false;  // By a measurement or an operator, whatever the rules say.

  std::string output_dir;
  std::string checkpoint_dir;
  std::string resume_from;  // Empty: start afresh.
  std::string events_file;  // Empty: write no events.
};

// Throws InputError. An empty variable counts as unset.
Launch ReadLaunchEnvironment();

}  // namespace muster

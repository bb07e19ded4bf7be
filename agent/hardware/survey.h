// What one agent offers to its cluster.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// One of `count` equal parts of the machine's cards, cores and memory, counted from 0.
struct MachineShare {
  int index = 0;
  int count = 1;
};

struct SurveyOptions {
  fs::path state_folder;
  fs::path inventory;  // Empty: the real hardware.
  MachineShare share;
  std::string cluster_id;
};

struct Hardware {
  v1::Node node;  // Without a name, an address or labels.
  bool mask_by_uuid = false;
  // While these are open, no other agent on the machine offers the same cards to the same cluster.
  std::vector<Fd> claims;
  std::vector<std::string> warnings;
};

absl::StatusOr<Hardware> SurveyHardware(const SurveyOptions& options);

// The host lock that a job's processes hold for as long as they may use the device.
std::string DeviceLockName(const std::string& device_id);

}  // namespace muster

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "common/os/fd.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// What an attempt holds on its machine, against every other agent there.
struct Reservation {
  std::vector<Fd> locks;
  int master_port = 0;  // On rank 0's node only.
};

// Locks the attempt's GPUs and, on rank 0's node, a fresh rendezvous port.
absl::StatusOr<Reservation> Reserve(const v1::Assignment& assignment, const v1::Node& node);

}  // namespace muster

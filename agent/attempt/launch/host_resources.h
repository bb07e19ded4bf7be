#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "common/os/fd.h"
#include "common/os/network.h"
#include "muster/v1/agent_service.pb.h"

namespace muster {

// What an attempt holds on its machine, against every other agent there.
struct HostResources {
  std::vector<Fd> locks;
  int master_port = 0;  // On rank 0's node only.
};

// Locks the attempt's GPUs and, on rank 0's node, a fresh rendezvous port.
absl::StatusOr<HostResources> LockHostResources(const v1::Assignment& assignment);

// Where the attempt's other nodes reach this one. That is the operator's choice, if `is_fixed`;
// else the route to them decides, since the route to the coordinator may be loopback.
InterfaceAddress AddressInGang(const v1::Assignment& assignment, const std::string& own,
                               bool is_fixed);

// "GPU 1 (Tesla T4) has fallen off the bus"; empty if none of the share's GPUs has a fault.
std::string FaultAmong(const v1::NodeShare& share, const v1::Node& node);
// UNAVAILABLE unless the node has all of the share's GPUs, in service.
absl::Status CheckDevices(const v1::NodeShare& share, const v1::Node& node);

}  // namespace muster

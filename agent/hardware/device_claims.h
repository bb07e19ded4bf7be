// Which of a machine's GPUs one agent offers.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/hardware/host.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

class DeviceClaims {
 public:
  DeviceClaims(MachineShare share, std::string cluster_id)
      : share_(share), cluster_id_(std::move(cluster_id)) {}

  // Narrows a survey to this agent's GPUs. One that has vanished from it stays, with a fault.
  void Narrow(v1::Node& surveyed);

 private:
  const MachineShare share_;
  const std::string cluster_id_;
  // While a claim is open, no other agent on the machine offers the card to the same cluster.
  // Each is tried once, so that cards do not wander to a neighbour while an agent restarts.
  std::map<std::string, std::optional<Fd>> claims_;
  std::vector<v1::Device> seen_;
};

}  // namespace muster

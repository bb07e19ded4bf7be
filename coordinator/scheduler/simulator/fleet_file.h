// A fleet file: `nodes:` with a list of inventories, each with a `count`.
#pragma once

#include "absl/status/statusor.h"
#include "common/config/document.h"
#include "coordinator/scheduler/placement/fleet.h"
#include "coordinator/scheduler/sharing/policy.h"

namespace muster::simulator {

struct Cluster {
  scheduler::Fleet fleet;  // Idle, and with at least one GPU.
  scheduler::Policy policy;
};

// INVALID_ARGUMENT, with the line and the fix.
absl::StatusOr<Cluster> ReadCluster(config::Document document);

}  // namespace muster::simulator

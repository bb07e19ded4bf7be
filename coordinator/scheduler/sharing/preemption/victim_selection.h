// Selects the running jobs whose departure would make room for a waiting one, at the least cost.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/scheduler/placement/placer.h"
#include "coordinator/scheduler/running.h"

namespace muster::scheduler {

// What it takes for jobs to be gone. Lower is better, in the order of the fields.
struct Cost {
  absl::Time ready = absl::InfinitePast();
  double forfeited = 0;  // The part of `work` that is lost by jobs that cannot resume.
  double work = 0;       // GPU-seconds thrown away.
  double regret = 0;     // Higher for jobs that have had little GPU time.

  Cost& operator+=(const Cost& other);
  auto operator<=>(const Cost&) const = default;
};

struct Occupant {
  const RunningJob* job = nullptr;
  Cost cost;
  // It may be stopped only for what it holds beyond its GPUs' share, so only that counts as freed.
  bool for_overuse = false;
};

using Occupants = absl::InlinedVector<Occupant, 8>;

struct VictimSet {
  Placement placement;
  Occupants victims;  // The placement needs every one of them gone.
  Cost cost;
};

// Looks on `nodes` alone, where `movable` lists the jobs that could go. Leaves the view as it was.
std::optional<VictimSet> SelectVictims(FleetView& view, Placer& placer, const Option& option,
                                       std::span<const NodeId> nodes,
                                       absl::FunctionRef<Occupants(NodeId)> movable);

}  // namespace muster::scheduler

// Finds the running jobs whose departure would make room for a waiting one, at the least price.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/scheduler/running.h"
#include "coordinator/scheduler/search.h"

namespace muster::scheduler {

// What it takes for jobs to be gone. Lower is better, in the order of the fields.
struct Price {
  absl::Time ready = absl::InfinitePast();
  double forfeited = 0;  // The part of `work` that is lost by jobs that cannot resume.
  double work = 0;       // GPU-seconds thrown away.
  double regret = 0;     // Higher for jobs that have had little GPU time.

  Price& operator+=(const Price& other);
  auto operator<=>(const Price&) const = default;
};

struct Occupant {
  const RunningJob* job = nullptr;
  Price price;
  // It may be stopped only for what it holds beyond its GPUs' share, so only that counts as freed.
  bool for_excess = false;
};

using Occupants = absl::InlinedVector<Occupant, 8>;

struct Clearing {
  Placement placement;
  Occupants leavers;  // The placement needs every one of them gone.
  Price price;
};

// Looks on `nodes` alone, where `movable` lists the jobs that could go. Leaves the view as it was.
std::optional<Clearing> FindClearing(FleetView& view, Seeker& seeker, const Option& option,
                                     std::span<const NodeId> nodes,
                                     absl::FunctionRef<Occupants(NodeId)> movable);

}  // namespace muster::scheduler

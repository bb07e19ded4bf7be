// Works out, on demand, why a job does not fit.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/scheduler/placement/placer.h"

namespace muster::scheduler {

struct Obstacle {
  std::string hardware;
  int gpus = 0;
  int nodes = 0;
  ObstacleKind cause = ObstacleKind::kFits;
  std::string reason;
};

struct Explanation {
  std::string summary;
  std::vector<Obstacle> obstacles;  // Largest first.
  std::string hint;
};

// For a shape that FindPlacement cannot place in this view.
Explanation Explain(const FleetView& view, const Shape& shape);
// The same without the hint, which costs the most.
Explanation ExplainBriefly(const FleetView& view, const Shape& shape);

}  // namespace muster::scheduler

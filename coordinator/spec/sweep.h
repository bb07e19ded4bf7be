// Checks a sweep's grid, and expands it into jobs.
#pragma once

#include "coordinator/spec/validate.h"

namespace muster {

inline constexpr int kMaxSweepJobs = 1000;

struct SweepPoint {
  v1::JobSpec spec;  // Without the sweep.
  std::map<std::string, std::string> values;
};

// The first problem of the grid, or of any of its jobs.
std::optional<SpecProblem> FindSweepProblem(const v1::JobSpec& spec);

// For a valid spec. One without a sweep is its only point.
std::vector<SweepPoint> ExpandSweep(const v1::JobSpec& spec);

}  // namespace muster

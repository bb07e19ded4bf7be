// Checks a sweep's grid, and expands it into jobs.
#pragma once

#include "common/text/units.h"
#include "coordinator/core/spec/check.h"

namespace muster {

inline constexpr int kMaxSweepJobs = 1000;
inline constexpr size_t kMaxSweepBytes = 32 * kMiB;  // Of all its jobs' specs.

struct SweepPoint {
  v1::JobSpec spec;  // Without the sweep.
  std::map<std::string, std::string> values;
};

// Makes the jobs of a valid spec one at a time. A spec without a sweep is its only point.
class SweepGrid {
 public:
  explicit SweepGrid(v1::JobSpec spec);

  int size() const { return size_; }
  // The last axis varies fastest.
  SweepPoint At(int index) const;

 private:
  v1::JobSpec common_;
  v1::Sweep sweep_;
  int size_ = 1;
};

// The first problem of the grid, or of any of its jobs. None is made until all are known to be
// within the limits.
std::optional<SpecProblem> FindSweepProblem(const v1::JobSpec& spec);

// All of a SweepGrid's points.
std::vector<SweepPoint> ExpandSweep(const v1::JobSpec& spec);

}  // namespace muster

// Presents stored jobs as the API's Job.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/core/cluster.h"
#include "coordinator/core/records.h"

namespace muster {

// Explains each shape once, however many of its jobs are shown. Use it while the cluster is
// unchanged.
class JobViewer {
 public:
  explicit JobViewer(const Cluster& cluster) : cluster_(cluster) {}

  v1::Job View(const JobRecord& job);
  // For lists: without the timeline and the workdir's `left_out`, and with no failure's output.
  v1::Job Brief(const JobRecord& job);

 private:
  std::string WhyWaiting(const JobRecord& job);

  const Cluster& cluster_;
  std::optional<scheduler::QuickForecaster> forecaster_;
  std::map<std::pair<const scheduler::Shape*, std::string>, std::string> reasons_;
};

}  // namespace muster

// Presents stored jobs as the API's Job.
#pragma once

#include <map>
#include <string>

#include "coordinator/core/cluster.h"
#include "coordinator/core/records.h"
#include "coordinator/scheduler/fleet.h"
#include "coordinator/scheduler/shape.h"

namespace muster {

// Explains each shape once, however many of its jobs are shown. Use it while the cluster is
// unchanged.
class JobViewer {
 public:
  explicit JobViewer(const Cluster& cluster) : cluster_(cluster) {}

  v1::Job View(const JobRecord& job);

 private:
  const Cluster& cluster_;
  std::map<scheduler::Shape, std::string> reasons_;
};

}  // namespace muster

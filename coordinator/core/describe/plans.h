// What would become of a job, and why one waits.
#pragma once

#include "coordinator/core/cluster.h"
#include "muster/v1/job_service.pb.h"

namespace muster {

// Where a job that was admitted would run, or why it would wait.
v1::PlanJobResponse PlanFor(const Cluster& cluster, JobRecord job);

// For a pending job.
v1::Explanation ExplainWaiting(const Cluster& cluster, const JobRecord& job);

}  // namespace muster

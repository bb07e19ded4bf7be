// Jobs as text for people.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "muster/v1/job_service.pb.h"

namespace muster::cli {

std::string FormatJobs(const v1::ListJobsResponse& list, absl::Time now);
std::string FormatStatus(const v1::Job& job, absl::Time now);
std::string FormatWhy(const v1::ExplainJobResponse& response);
std::string FormatPlan(const v1::PlanJobResponse& plan);

// These have no final line end.

// job j-1a2b3c4d (name)
std::string Title(const v1::Job& job);
// in fp16 (a fallback: ...) on 2 x Tesla T4 at lab-2
std::string DescribePlacement(const v1::Placement& placement);
// job j-1a2b3c4d (name) failed after 3m07s: on lab-2, rank 1 exited with code 3
std::string DescribeEnding(const v1::Job& job);

}  // namespace muster::cli

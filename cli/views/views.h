// Jobs as text for people.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "muster/v1/job_service.pb.h"

namespace muster::cli {

std::string FormatJobs(const v1::ListJobsResponse& list, absl::Time now);
std::string FormatStatus(const v1::Job& job, absl::Time now);
// Each job's values, state, precision and last metrics.
std::string FormatSweep(const std::vector<v1::Job>& jobs, absl::Time now);
std::string FormatWhy(const v1::ExplainJobResponse& response, absl::Time now);
std::string FormatPlan(const v1::PlanJobResponse& plan, absl::Time now);

std::string QueueOf(const v1::Job& job);

// These have no final line end.

// job j-1a2b3c4d (name)
std::string Title(const v1::Job& job);
// sweep s-1a2b3c4d5e6f (name)
std::string Title(const v1::SweepMembership& sweep);
// LR=1e-3, precision=bf16
std::string DescribeValues(const v1::SweepMembership& sweep);
// sweep s-1a2b3c4d5e6f (name): 1 running, 3 succeeded
std::string DescribeSweep(const std::vector<v1::Job>& jobs);
// `muster logs -f j-1a2b3c4d` follows the job again; or the like for its sweep
std::string HowToFollow(const v1::Job& job, std::string_view program);
std::string LocalTime(const google::protobuf::Timestamp& time);
// in fp16 (a fallback: ...) on 2 x Tesla T4 at lab-2
std::string DescribePlacement(const v1::Placement& placement);
// job j-1a2b3c4d (name) failed after 3m07s: on lab-2, rank 1 exited with code 3
std::string DescribeEnding(const v1::Job& job);

}  // namespace muster::cli

// The pieces that several views of a job share. None ends in a line end.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "common/jobs/printout.h"

namespace muster::views {

// By the reader's clock. "%Z" may end the format.
std::string TimeFor(const v1::Audience& audience, const google::protobuf::Timestamp& time,
                    std::string_view format = "%Y-%m-%d %H:%M:%S %Z");
// Over all attempts; empty before the first.
std::string RunTime(const v1::Job& job, absl::Time now);
// 140/400
std::string StepOf(const v1::Progress& progress);
// As a warning, if the job was seen to use another than it was assigned.
Cell PrecisionOf(const v1::Job& job);

// The first few, and how many more there are.
std::string SomeJobs(const google::protobuf::RepeatedPtrField<std::string>& ids);
std::string SomeNodes(const v1::Placement& placement,
                      absl::FunctionRef<std::string(const v1::NodeShare&)> describe);

// sweep s-1a2b3c4d5e6f (name)
std::string SweepTitle(const v1::SweepMembership& sweep);
// LR=1e-3, precision=bf16
std::string DescribeValues(const v1::SweepMembership& sweep);
// sweep s-1a2b3c4d5e6f (name): 1 running, 3 succeeded
std::string DescribeSweep(const std::vector<v1::Job>& jobs);
// in fp16 (a fallback: ...): 2 x Tesla T4 on lab-2
std::string DescribePlacement(const v1::Placement& placement);
// job j-1a2b3c4d (name) failed after 3m07s: on lab-2, rank 1 exited with code 3
std::string DescribeEnding(const v1::Job& job);

// The job's first real failure on a few lines; empty if it has none. With `was_streamed`, what a
// lone rank has just printed is not repeated.
std::string DescribeRootCause(const v1::Job& job, bool was_streamed = false);
// The attempt's root cause in one line, if that says more than its `reason`; else empty.
std::string FurtherCause(const v1::Attempt& attempt);

}  // namespace muster::views

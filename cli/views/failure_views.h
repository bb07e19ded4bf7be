// What went wrong with a job, and when.
#pragma once

#include <string>

#include "muster/v1/job.pb.h"

namespace muster::cli {

// The job's first real failure on a few lines, safe for a terminal and without a final line end;
// empty if it has none. With `was_streamed`, what a lone rank has just printed is not repeated.
std::string DescribeRootCause(const v1::Job& job, bool was_streamed = false);

// rank 3 on lab-2 is slow: its steps take 2.4 times the others'
// Its root cause in one line, if that says more than its `reason`; else empty.
std::string FurtherCause(const v1::Attempt& attempt);

std::string DescribeStraggler(const v1::Straggler& straggler);

// A table of the first and the latest events.
std::string FormatTimeline(const v1::Job& job);

}  // namespace muster::cli

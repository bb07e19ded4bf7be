// A job on this machine, in a cluster that is started for it alone.
#pragma once

#include "cli/job/flags.h"

namespace muster::cli {

// With `resumes`, it goes on with the current folder's last one that was stopped or failed.
Result RunPrivately(const JobArguments& arguments, bool resumes);
// The response has a printout.
absl::StatusOr<v1::PlanJobResponse> PlanPrivately(const JobArguments& arguments);

// The hidden command that takes over from a `muster run` that has detached.
inline constexpr char kFinishCommand[] = "finish-private-run";
Result FinishPrivateRun(const std::string& job_or_sweep, const ClusterConfig& config);

}  // namespace muster::cli

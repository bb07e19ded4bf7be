// A job on this machine, in a cluster that is started for it alone.
#pragma once

#include "cli/commands/arguments.h"
#include "cli/terminal/terminal.h"

namespace muster::cli {

// With `resumes`, it goes on with the current folder's last one that was stopped or failed.
Result RunPrivately(const JobArguments& arguments, bool resumes);
absl::StatusOr<v1::PlanJobResponse> PlanPrivately(const JobArguments& arguments);

}  // namespace muster::cli

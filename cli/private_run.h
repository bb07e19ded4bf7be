// A job on this machine, in a cluster that is started for it alone.
#pragma once

#include "cli/arguments.h"
#include "cli/terminal.h"

namespace muster::cli {

Result RunPrivately(const JobArguments& arguments);
absl::StatusOr<v1::PlanJobResponse> PlanPrivately(const JobArguments& arguments);

}  // namespace muster::cli

#pragma once

#include "cli/commands/command_table.h"

namespace muster::cli {

// `dashboard`, for the command table.
Command DashboardCommand();

}  // namespace muster::cli

#pragma once

#include "cli/commands/command_table.h"

namespace muster::cli {

// `backup` and `restore`, for the command table.
std::vector<Command> BackupCommands();

}  // namespace muster::cli

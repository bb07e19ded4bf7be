#pragma once

#include <vector>

#include "cli/commands/command_table.h"

namespace muster::cli {

// `muster user`, `muster whoami` and `muster audit`.
std::vector<Command> UserCommands();

}  // namespace muster::cli

#pragma once

#include <string>
#include <vector>

#include "cli/terminal/terminal.h"

namespace muster::cli {

// Parses the words after the program's name, and runs the command that they name.
Result Dispatch(std::vector<std::string> words);

}  // namespace muster::cli
